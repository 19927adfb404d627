// SPDX-License-Identifier: MIT
// PyTorch's storages, as the owners of a device pool's buffers.
//
// A storage is watched through the hook that copy-on-write uses, which runs once, at the first
// request for a mutable pointer. Nothing is copied: that the hook is gone is all the pool asks.
// PyTorch 2.13 takes any function as the hook. Before that, the storage is given a copy-on-write
// context that nobody shares, from which PyTorch simply takes the memory back.
#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/core/impl/COW.h>
#include <c10/core/impl/COWDeleter.h>

#include "client.hpp"

namespace fam::offload {

// NOLINTNEXTLINE(cppcoreguidelines-virtual-class-destructor): it is final
class Storages final : public pool::device::Owners {
 public:
  // That of the pool's buffers.
  explicit Storages(c10::DeleterFnPtr deleter) : deleter_(deleter) {}

  // Unlike the storage's own calls, this neither ends a watch nor throws.
  static const void* address_of(c10::StorageImpl& storage) {
    return storage._mutable_data_ptr_no_checks().get();
  }

  // One that was made from a raw pointer owns nothing, whichever memory it points to.
  pool::device::Location locate(void* holder) noexcept override {
    const c10::DataPtr& data = of(holder)->_mutable_data_ptr_no_checks();
    return {data.get(), data.get_deleter() == deleter_ || c10::impl::cow::is_cow_data_ptr(data)};
  }

  void remember(void* owner) noexcept override { c10::raw::weak_intrusive_ptr::incref(of(owner)); }
  void forget(void* owner) noexcept override { c10::raw::weak_intrusive_ptr::decref(of(owner)); }

  bool watched(void* owner, const void* address) noexcept override {
    return address_of(*of(owner)) == address && has_hook(*of(owner));
  }

  // To revive a storage that only Python has would take the interpreter's lock.
  bool acquire(void* owner, const void* address) noexcept override {
    c10::StorageImpl* const storage = of(owner);
    if ((c10::raw::weak_intrusive_ptr::use_count(storage) == 1 &&
         storage->pyobj_slot()->load_pyobj() != nullptr) ||
        c10::raw::weak_intrusive_ptr::lock(storage) == nullptr) {
      return false;
    }
    if (address_of(*storage) != address) {
      release(owner);
      return false;
    }
    return true;
  }

  void release(void* owner) noexcept override { c10::raw::intrusive_ptr::decref(of(owner)); }

  void watch(void* owner) noexcept override {
    try {
      if (!has_hook(*of(owner))) {
        set_hook(*of(owner));
      }
    } catch (const std::exception&) {
      // ignored: one that is not watched counts as written
    }
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): a context that nobody shares allocates nothing
  void repoint(void* owner, void* address) noexcept override {
    c10::StorageImpl& storage = *of(owner);
    unwatch(storage);
    const c10::Device device = storage.device();
    storage._mutable_data_ptr_no_checks().release_context();
    storage.set_data_ptr_noswap({address, address, deleter_, device});
  }

  // Before anything else may want the hook. A real copy-on-write makes its copy now.
  static void unwatch(c10::StorageImpl& storage) {
    if (has_hook(storage)) {
      storage.mutable_data();
    }
  }

 private:
  static c10::StorageImpl* of(void* owner) { return static_cast<c10::StorageImpl*>(owner); }

  template <typename Storage>
  static bool has_hook(Storage& storage) {
    if constexpr (requires { storage.has_materializer(); }) {
      return storage.has_materializer();
    } else {
      return c10::impl::cow::is_cow_data_ptr(storage._mutable_data_ptr_no_checks());
    }
  }

  template <typename Storage>
  static void set_hook(Storage& storage) {
    if constexpr (requires { storage.has_materializer(); }) {
      storage.set_materializer([](c10::StorageImpl*) {});
    } else {
      auto& data = storage._mutable_data_ptr_no_checks();
      using Context = std::conditional_t<true, c10::impl::cow::COWDeleterContext, Storage>;
      auto* const context = new Context(data.move_context());
      storage.set_data_ptr_noswap(
          {data.get(), context, c10::impl::cow::cow_deleter, data.device()});
    }
  }

  c10::DeleterFnPtr deleter_;
};

}  // namespace fam::offload
