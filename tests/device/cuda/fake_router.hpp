// SPDX-License-Identifier: MIT
#pragma once

#include <c10/util/Exception.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "backend.hpp"
#include "fake_runtime.hpp"

namespace fam::fake {

// A block on device 0 that moves nothing. Its memory stays its own after it has closed.
class Router final : public offload::Router {
 public:
  static constexpr size_t arena_bytes = size_t{64} << 20;
  using Streams = std::vector<uintptr_t>;

  void open(Memory kind = Memory::mapped) {
    kind_ = kind;
    if (!std::exchange(open_, true)) {
      reserved_.increase(arena_bytes);
    }
  }
  void close() {
    if (std::exchange(open_, false)) {
      reserved_.decrease(arena_bytes);
    }
  }
  size_t live() const { return held_.size(); }
  // The one that it was allocated on, and then those that were recorded.
  Streams streams_of(const void* address) const { return held_.at(address).streams; }

  bool is_open(c10::DeviceIndex device) noexcept override { return open_ && device == 0; }

  void* allocate(c10::DeviceIndex device, size_t size, uintptr_t stream) override {
    if (!is_open(device)) {
      return nullptr;
    }
    TORCH_CHECK_WITH(OutOfMemoryError, size <= arena_bytes, "the arena is too small");
    void* address = fake::allocate(kind_, size);
    const std::scoped_lock lock(mutex_);
    held_[address] = {size, {stream}};
    allocated_.increase(size);
    return address;
  }

  bool release(void* address) noexcept override {
    const std::scoped_lock lock(mutex_);
    const auto node = held_.extract(address);
    if (node) {
      allocated_.decrease(node.mapped().size);
      cudaFree(address);
    }
    return !node.empty();
  }

  bool record_stream(const void* address, uintptr_t stream) noexcept override {
    const std::scoped_lock lock(mutex_);
    const auto found = held_.find(address);
    if (found != held_.end()) {
      found->second.streams.push_back(stream);
    }
    return found != held_.end();
  }

  bool owns(const void* address) noexcept override {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(held_, [&](const auto& entry) {
      const auto offset =
          reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(entry.first);
      return offset < entry.second.size;
    });
  }

  void add_stats(c10::DeviceIndex device,
                 c10::CachingDeviceAllocator::DeviceStats& stats) noexcept override {
    const std::scoped_lock lock(mutex_);
    if (device == 0) {
      add(stats.allocated_bytes[0], allocated_);
      add(stats.reserved_bytes[0], reserved_);
    }
  }
  void reset_peak_stats(c10::DeviceIndex device) noexcept override {
    reset(device, &Stat::reset_peak);
  }
  void reset_accumulated_stats(c10::DeviceIndex device) noexcept override {
    reset(device, &Stat::reset_accumulated);
  }

 private:
  using Stat = c10::CachingAllocator::Stat;
  struct Held {
    size_t size;
    Streams streams;
  };

  static void add(Stat& sum, const Stat& part) {
    sum.current += part.current;
    sum.peak += part.peak;
    sum.allocated += part.allocated;
    sum.freed += part.freed;
  }

  void reset(c10::DeviceIndex device, void (Stat::*how)()) {
    const std::scoped_lock lock(mutex_);
    if (device == 0) {
      (allocated_.*how)();
      (reserved_.*how)();
    }
  }

  bool open_ = false;
  Memory kind_ = Memory::mapped;
  std::mutex mutex_;  // guards the rest
  std::map<const void*, Held> held_;
  Stat allocated_;
  Stat reserved_;
};

}  // namespace fam::fake
