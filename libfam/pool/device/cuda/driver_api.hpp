// SPDX-License-Identifier: MIT
// The part of the binary interface of CUDA's driver that fam uses, so that it builds without CUDA.
// tests/device/abi/ compares all of it with cuda.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace fam::pool::device::cuda {

// The driver has many more.
enum class Result : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotReady = 600,
};

enum class Attribute : int {
  kCanMapHostMemory = 19,
  kUnifiedAddressing = 41,
  kCanUseHostPointerForRegisteredMemory = 91,
  kHostRegisterSupported = 99,
  kVirtualMemoryManagement = 102,
};

using DeviceHandle = int;
using ContextHandle = struct OpaqueContext*;
using StreamHandle = struct OpaqueStream*;
using EventHandle = struct OpaqueEvent*;
using Address = uint64_t;
using MemoryHandle = uint64_t;

inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
// Allocating and registering host memory share these two.
inline constexpr unsigned kHostPortable = 1;
inline constexpr unsigned kHostDeviceMap = 2;
inline constexpr int kLocationDevice = 1;
inline constexpr int kAllocationPinned = 1;
inline constexpr int kAccessReadWrite = 3;
inline constexpr int kGranularityMinimum = 0;

struct Location {
  int type = kLocationDevice;
  DeviceHandle id = 0;
};

struct AllocationProperties {
  int type = kAllocationPinned;
  int shareable_as = 0;
  Location location;
  void* windows_only = nullptr;
  uint8_t flags[8] = {};
};

struct AccessDescriptor {
  Location location;
  int flags = kAccessReadWrite;
};

// CALL(name, the suffix of its symbol, parameters). Each returns a Result.
//
// A symbol keeps its meaning in all later drivers. cuEventElapsedTime_v2 came with CUDA 12.8 and
// cuCtxSynchronize_v2 with 13.0, so the first versions, which every driver has, are used. Without
// the suffix _ptsz, the null stream is the legacy default stream, as it is for PyTorch.
#define FAM_CUDA_CALLS(CALL)                                                          \
  CALL(cuInit, , (unsigned))                                                          \
  CALL(cuGetErrorName, , (Result, const char**))                                      \
  CALL(cuDeviceGetCount, , (int*))                                                    \
  CALL(cuDeviceGet, , (DeviceHandle*, int))                                           \
  CALL(cuDeviceGetAttribute, , (int*, Attribute, DeviceHandle))                       \
  CALL(cuDevicePrimaryCtxRetain, , (ContextHandle*, DeviceHandle))                    \
  CALL(cuDevicePrimaryCtxRelease, _v2, (DeviceHandle))                                \
  CALL(cuCtxGetCurrent, , (ContextHandle*))                                           \
  CALL(cuCtxPushCurrent, _v2, (ContextHandle))                                        \
  CALL(cuCtxPopCurrent, _v2, (ContextHandle*))                                        \
  CALL(cuCtxSynchronize, , ())                                                        \
  CALL(cuMemGetInfo, _v2, (size_t*, size_t*))                                         \
  CALL(cuMemGetAllocationGranularity, , (size_t*, const AllocationProperties*, int))  \
  CALL(cuMemAddressReserve, , (Address*, size_t, size_t, Address, uint64_t))          \
  CALL(cuMemAddressFree, , (Address, size_t))                                         \
  CALL(cuMemCreate, , (MemoryHandle*, size_t, const AllocationProperties*, uint64_t)) \
  CALL(cuMemRelease, , (MemoryHandle))                                                \
  CALL(cuMemMap, , (Address, size_t, size_t, MemoryHandle, uint64_t))                 \
  CALL(cuMemUnmap, , (Address, size_t))                                               \
  CALL(cuMemSetAccess, , (Address, size_t, const AccessDescriptor*, size_t))          \
  CALL(cuMemHostAlloc, , (void**, size_t, unsigned))                                  \
  CALL(cuMemFreeHost, , (void*))                                                      \
  CALL(cuMemHostRegister, _v2, (void*, size_t, unsigned))                             \
  CALL(cuMemHostUnregister, , (void*))                                                \
  CALL(cuMemcpyAsync, , (Address, Address, size_t, StreamHandle))                     \
  CALL(cuMemsetD8Async, , (Address, unsigned char, size_t, StreamHandle))             \
  CALL(cuStreamCreate, , (StreamHandle*, unsigned))                                   \
  CALL(cuStreamDestroy, _v2, (StreamHandle))                                          \
  CALL(cuStreamWaitEvent, , (StreamHandle, EventHandle, unsigned))                    \
  CALL(cuEventCreate, , (EventHandle*, unsigned))                                     \
  CALL(cuEventDestroy, _v2, (EventHandle))                                            \
  CALL(cuEventRecord, , (EventHandle, StreamHandle))                                  \
  CALL(cuEventQuery, , (EventHandle))                                                 \
  CALL(cuEventSynchronize, , (EventHandle))                                           \
  CALL(cuEventElapsedTime, , (float*, EventHandle, EventHandle))

// Drivers before CUDA 12.5 lack these.
#define FAM_CUDA_OPTIONAL_CALLS(CALL) CALL(cuCtxRecordEvent, , (ContextHandle, EventHandle))

}  // namespace fam::pool::device::cuda
