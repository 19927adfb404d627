// SPDX-License-Identifier: MIT
// The contract between device.cpp, which serves any accelerator, and the part for one kind of them.
// Both are compiled for the same PyTorch. A backend's library exports
//
//   extern "C" fam::offload::Backend* fam_torch_backend();
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <cstddef>
#include <cstdint>

namespace fam::offload {

// What the forwarding allocator asks before it turns to the allocator that it displaced. A stream
// is the driver's own handle. Any thread may call.
class Router {
 public:
  // Whether an offload block is open on the device.
  virtual bool is_open(c10::DeviceIndex device) noexcept = 0;
  // Null if the memory is not the block's to give. Throws c10::OutOfMemoryError.
  virtual void* allocate(c10::DeviceIndex device, size_t size, uintptr_t stream) = 0;
  // These return false, and do nothing, for an address that is not a block's.
  virtual bool release(void* address) noexcept = 0;
  virtual bool record_stream(const void* address, uintptr_t stream) noexcept = 0;
  // The address may lie anywhere in an allocation.
  virtual bool owns(const void* address) noexcept = 0;

  // Adds what blocks hold on the device to the displaced allocator's statistics.
  virtual void add_stats(c10::DeviceIndex device,
                         c10::CachingDeviceAllocator::DeviceStats& stats) noexcept = 0;
  virtual void reset_peak_stats(c10::DeviceIndex device) noexcept = 0;
  virtual void reset_accumulated_stats(c10::DeviceIndex device) noexcept = 0;

 protected:
  ~Router() = default;
};

class Backend {
 public:
  virtual c10::DeviceType type() noexcept = 0;
  virtual uintptr_t current_stream(c10::DeviceIndex device) = 0;

  // Puts a forwarding allocator in the place of the device's own, for good, and returns it. Called
  // once, when the device is initialised. What the router gives becomes a DataPtr whose context is
  // its address and whose deleter is raw_deleter(), which takes any address of either allocator.
  virtual c10::Allocator* install(Router& router) = 0;
  // The one that was displaced.
  virtual c10::Allocator* native() noexcept = 0;
  // What that one holds on the device, in use or cached.
  virtual uint64_t native_bytes(c10::DeviceIndex device) = 0;
  // Has it give back what it has cached.
  virtual void empty_cache() = 0;
  // Frees the memory that libraries such as cuBLAS keep between calls. The device is idle.
  virtual void free_workspaces() = 0;
  // Call this before and after memory changes hands between the displaced allocator and a block,
  // so that peaks that did not coincide are not added up. It calls the router.
  virtual void settle_peaks(c10::DeviceIndex /*device*/) {}

 protected:
  ~Backend() = default;
};

}  // namespace fam::offload
