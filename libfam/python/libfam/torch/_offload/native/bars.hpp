// SPDX-License-Identifier: MIT
// An observer cannot stop an operator. But a storage can be told to raise when its address is asked
// for, which every kernel does before it touches a byte.
#pragma once

#include <c10/core/Storage.h>

#include <mutex>
#include <string>
#include <unordered_map>

namespace fam::offload {

// Before 2.13, PyTorch has no call that undoes it. An explicit instantiation may name a private
// member.
bool& raises_for_address(c10::StorageImpl& storage);
template <bool c10::StorageImpl::*kFlag>
struct RaisingFlag {
  friend bool& raises_for_address(c10::StorageImpl& storage) { return storage.*kFlag; }
};
template struct RaisingFlag<&c10::StorageImpl::throw_on_immutable_data_ptr_>;

// A storage raises until each of its bars is lifted. Thread-safe.
class Bars {
 public:
  // The caller keeps the result until it lifts the bar.
  c10::Storage bar(c10::StorageImpl& storage, const char* cause) {
    const std::scoped_lock held(mutex_);
    Count& count =
        counts_.try_emplace(&storage, Count{0, raises_for_address(storage)}).first->second;
    if (count.bars++ == 0 && !count.stays) {
      storage.release_data_and_set_meta_custom_data_ptr_error_msg_(std::string("libfam: ") + cause);
    }
    return {c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(&storage)};
  }

  void lift(const c10::Storage& barred) {
    const std::scoped_lock held(mutex_);
    c10::StorageImpl* const storage = barred.unsafeGetStorageImpl();
    if (Count& count = counts_[storage]; --count.bars == 0) {
      raises_for_address(*storage) = count.stays;
      counts_.erase(storage);
    }
  }

  // For good.
  void condemn(c10::StorageImpl& storage, const std::string& cause) {
    const std::scoped_lock held(mutex_);
    storage.release_data_and_set_meta_custom_data_ptr_error_msg_("libfam: " + cause);
    if (const auto found = counts_.find(&storage); found != counts_.end()) {
      found->second.stays = true;
    }
  }

 private:
  struct Count {
    size_t bars = 0;
    bool stays = false;  // it raised before the first, or was condemned since
  };

  std::mutex mutex_;
  std::unordered_map<const c10::StorageImpl*, Count> counts_;
};

}  // namespace fam::offload
