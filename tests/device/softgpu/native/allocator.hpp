// SPDX-License-Identifier: MIT
// The device's own allocator, which behaves as PyTorch's does on CUDA but never splits a block.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <map>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "driver.hpp"

namespace fam::softgpu {

using c10::CachingDeviceAllocator::DeviceStats;

// A freed block goes at once to the next request on its own stream, whose work is ordered after the
// last owner's. If recordStream() named other streams, it first waits for an event on each.
class CachingAllocator final : public c10::DeviceAllocator {
 public:
  static CachingAllocator& instance();

  c10::DataPtr allocate(size_t size) override;
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override;
  void copy_data(void* target, const void* source, size_t size) const override;

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t pool) override;
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override;
  DeviceStats getDeviceStats(c10::DeviceIndex device) override;
  void resetAccumulatedStats(c10::DeviceIndex device) override;
  void resetPeakStats(c10::DeviceIndex device) override;
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override;

 private:
  struct Block {
    void* address = nullptr;
    size_t size = 0;
    size_t requested = 0;
    uintptr_t stream = 0;
    std::set<uintptr_t> other_streams;
    std::vector<soft::EventHandle> events;  // of those streams, once the block is freed
  };

  void release(void* address);
  // The caller of these holds the mutex.
  void* reserve(size_t size);
  void cache(const Block& block);
  void collect(bool waits);
  void free_cached();

  std::mutex mutex_;
  std::unordered_map<void*, Block> live_;
  std::vector<Block> pending_;
  std::multimap<std::pair<uintptr_t, size_t>, void*> cached_;  // by stream and size
  DeviceStats stats_;
};

// Copies bytes by a kernel on the stream.
void launch_copy(uintptr_t stream, void* target, const void* source, size_t size);

}  // namespace fam::softgpu
