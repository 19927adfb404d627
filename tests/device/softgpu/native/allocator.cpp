// SPDX-License-Identifier: MIT
#include "allocator.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "timing.hpp"

namespace fam::softgpu {
namespace {

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingAllocator::StatType;

constexpr size_t kAlignment = 512;
constexpr size_t kLargestSmallBlock = size_t{1} << 20;

// Books an amount under the pool that a block of this size would have on CUDA.
void book(StatArray& stats, void (Stat::*change)(size_t), size_t block_size, size_t amount) {
  const StatType pool =
      block_size <= kLargestSmallBlock ? StatType::SMALL_POOL : StatType::LARGE_POOL;
  for (const StatType type : {StatType::AGGREGATE, pool}) {
    (stats[static_cast<size_t>(type)].*change)(amount);
  }
}

void book(StatArray& blocks, StatArray& bytes, void (Stat::*change)(size_t), size_t size) {
  book(blocks, change, size, 1);
  book(bytes, change, size, size);
}

void reset_all(DeviceStats& stats, void (Stat::*reset)()) {
  for (StatArray* const array :
       {&stats.allocation, &stats.segment, &stats.active, &stats.allocated_bytes,
        &stats.reserved_bytes, &stats.active_bytes, &stats.requested_bytes}) {
    for (Stat& stat : *array) {
      (stat.*reset)();
    }
  }
}

}  // namespace

// Never destroyed, since tensors outlive static objects.
CachingAllocator& CachingAllocator::instance() {
  static auto* const allocator = new CachingAllocator;
  return *allocator;
}

c10::DataPtr CachingAllocator::allocate(size_t size) {
  if (size == 0) {
    return {nullptr, nullptr, raw_deleter(), kDevice};
  }
  Block block{.size = (size + kAlignment - 1) / kAlignment * kAlignment,
              .requested = size,
              .stream = current_stream()};
  const std::scoped_lock lock(mutex_);
  collect(false);
  const auto cached = cached_.extract({block.stream, block.size});
  block.address = cached ? cached.mapped() : reserve(block.size);
  book(stats_.allocation, stats_.allocated_bytes, &Stat::increase, block.size);
  book(stats_.active, stats_.active_bytes, &Stat::increase, block.size);
  book(stats_.requested_bytes, &Stat::increase, block.size, size);
  live_.emplace(block.address, block);
  return {block.address, block.address, raw_deleter(), kDevice};
}

void* CachingAllocator::reserve(size_t size) {
  enter_context();
  soft::Address address = 0;
  soft::Result result = soft::cuMemAlloc_v2(&address, size);
  if (result == soft::Result::kOutOfMemory) {
    ++stats_.num_alloc_retries;
    free_cached();
    result = soft::cuMemAlloc_v2(&address, size);
  }
  if (result == soft::Result::kOutOfMemory) {
    ++stats_.num_ooms;
    const auto [free, total] = getMemoryInfo(0);
    TORCH_CHECK_WITH(OutOfMemoryError, false, "the software GPU is out of memory: ", size,
                     " bytes were asked for, and ", free, " of ", total, " are free");
  }
  check(result, "cuMemAlloc");
  ++stats_.num_device_alloc;
  book(stats_.segment, stats_.reserved_bytes, &Stat::increase, size);
  return reinterpret_cast<void*>(address);
}

c10::DeleterFnPtr CachingAllocator::raw_deleter() const {
  return [](void* address) { instance().release(address); };
}

void CachingAllocator::release(void* address) {
  if (address == nullptr) {
    return;
  }
  const std::scoped_lock lock(mutex_);
  auto node = live_.extract(address);
  TORCH_INTERNAL_ASSERT(node, "the device's allocator did not give ", address, ", or has it back");
  Block& block = node.mapped();
  book(stats_.allocation, stats_.allocated_bytes, &Stat::decrease, block.size);
  if (block.other_streams.empty()) {
    cache(block);
    return;
  }
  try {
    for (const uintptr_t stream : block.other_streams) {
      block.events.push_back(record_event(stream));
    }
    pending_.push_back(std::move(block));
  } catch (const c10::Error& error) {
    TORCH_WARN("a block is lost: ", error.what_without_backtrace());
  }
}

void CachingAllocator::cache(const Block& block) {
  book(stats_.active, stats_.active_bytes, &Stat::decrease, block.size);
  book(stats_.requested_bytes, &Stat::decrease, block.size, block.requested);
  cached_.emplace(std::pair(block.stream, block.size), block.address);
}

// Caches the freed blocks that other streams are done with.
void CachingAllocator::collect(bool waits) {
  for (auto block = pending_.begin(); block != pending_.end();) {
    if (waits) {
      for (soft::EventHandle event : block->events) {
        SOFTGPU_CALL(soft::cuEventSynchronize(event));
      }
    }
    if (std::ranges::all_of(block->events, has_happened)) {
      std::ranges::for_each(block->events, destroy_event);
      cache(*block);
      block = pending_.erase(block);
    } else {
      ++block;
    }
  }
}

void CachingAllocator::free_cached() {
  collect(true);
  if (!cached_.empty()) {
    SOFTGPU_CALL(soft::cuCtxSynchronize());  // as cudaFree does
  }
  for (auto block = cached_.begin(); block != cached_.end(); block = cached_.erase(block)) {
    SOFTGPU_CALL(soft::cuMemFree_v2(reinterpret_cast<soft::Address>(block->second)));
    ++stats_.num_device_free;
    book(stats_.segment, stats_.reserved_bytes, &Stat::decrease, block->first.second);
  }
}

void CachingAllocator::copy_data(void* target, const void* source, size_t size) const {
  launch_copy(current_stream(), target, source, size);
}

void CachingAllocator::emptyCache(c10::MempoolId_t) {
  const std::scoped_lock lock(mutex_);
  free_cached();
}

void CachingAllocator::recordStream(const c10::DataPtr& data, c10::Stream stream) {
  const std::scoped_lock lock(mutex_);
  const auto found = live_.find(data.get());
  const auto handle = static_cast<uintptr_t>(stream.id());
  if (found != live_.end() && found->second.stream != handle) {
    found->second.other_streams.insert(handle);
  }
}

DeviceStats CachingAllocator::getDeviceStats(c10::DeviceIndex) {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

void CachingAllocator::resetAccumulatedStats(c10::DeviceIndex) {
  const std::scoped_lock lock(mutex_);
  reset_all(stats_, &Stat::reset_accumulated);
  stats_.num_alloc_retries = stats_.num_ooms = 0;
  stats_.num_device_alloc = stats_.num_device_free = 0;
}

void CachingAllocator::resetPeakStats(c10::DeviceIndex) {
  const std::scoped_lock lock(mutex_);
  reset_all(stats_, &Stat::reset_peak);
}

std::pair<size_t, size_t> CachingAllocator::getMemoryInfo(c10::DeviceIndex) {
  std::pair<size_t, size_t> free_and_total;
  SOFTGPU_CALL(soft::cuMemGetInfo_v2(&free_and_total.first, &free_and_total.second));
  return free_and_total;
}

void launch_copy(uintptr_t stream, void* target, const void* source, size_t size) {
  if (size == 0) {
    return;
  }
  const std::array<soft::Access, 2> accesses{{{source, size, false}, {target, size, true}}};
  soft::launch_now(stream, "copy", accesses, kernel_duration(accesses),
                   [&] { std::memmove(target, source, size); });
}

}  // namespace fam::softgpu
