// SPDX-License-Identifier: MIT
// The part of the driver's binary interface that the software GPU has beyond the product's needs.
#pragma once

#include "pool/device/cuda/driver_api.hpp"

#define FAM_SOFT_CALLS(CALL)                \
  CALL(cuCtxSetCurrent, , (ContextHandle))  \
  CALL(cuMemAlloc, _v2, (Address*, size_t)) \
  CALL(cuMemFree, _v2, (Address))           \
  CALL(cuStreamQuery, , (StreamHandle))     \
  CALL(cuStreamSynchronize, , (StreamHandle))

// RESULT(name, value, name in cuda.h), for those that the product does not tell apart.
#define FAM_SOFT_RESULTS(RESULT)                                             \
  RESULT(kNotInitialized, 3, CUDA_ERROR_NOT_INITIALIZED)                     \
  RESULT(kNoDevice, 100, CUDA_ERROR_NO_DEVICE)                               \
  RESULT(kInvalidDevice, 101, CUDA_ERROR_INVALID_DEVICE)                     \
  RESULT(kInvalidContext, 201, CUDA_ERROR_INVALID_CONTEXT)                   \
  RESULT(kInvalidHandle, 400, CUDA_ERROR_INVALID_HANDLE)                     \
  RESULT(kIllegalAddress, 700, CUDA_ERROR_ILLEGAL_ADDRESS)                   \
  RESULT(kAlreadyRegistered, 712, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) \
  RESULT(kNotRegistered, 713, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED)         \
  RESULT(kLaunchFailed, 719, CUDA_ERROR_LAUNCH_FAILED)                       \
  RESULT(kNotSupported, 801, CUDA_ERROR_NOT_SUPPORTED)                       \
  RESULT(kUnknown, 999, CUDA_ERROR_UNKNOWN)

namespace fam::soft {

using pool::device::cuda::AccessDescriptor;
using pool::device::cuda::Address;
using pool::device::cuda::AllocationProperties;
using pool::device::cuda::Attribute;
using pool::device::cuda::ContextHandle;
using pool::device::cuda::DeviceHandle;
using pool::device::cuda::EventHandle;
using pool::device::cuda::MemoryHandle;
using pool::device::cuda::Result;
using pool::device::cuda::StreamHandle;
namespace cuda = pool::device::cuda;

#define FAM_SOFT_CONSTANT(name, value, cuda_name) inline constexpr Result name{value};
FAM_SOFT_RESULTS(FAM_SOFT_CONSTANT)
#undef FAM_SOFT_CONSTANT

}  // namespace fam::soft
