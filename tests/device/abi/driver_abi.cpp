// SPDX-License-Identifier: MIT
// Compiles only if fam's own declarations of CUDA's driver agree with cuda.h.
#include <string_view>
#include <type_traits>

// This comes first, because cuda.h renames calls by macros.
#include "device/soft/driver_api.hpp"

#include <cuda.h>
#include <cudaTypedefs.h>

namespace fam::soft {
namespace {

// The type that fam declares for one of cuda.h's.
template <typename T>
struct Declared : std::type_identity<T> {};
template <typename T>
using DeclaredType = typename Declared<T>::type;
template <typename T>
struct Declared<T*> : std::type_identity<DeclaredType<T>*> {};
template <typename T>
struct Declared<const T> : std::type_identity<const DeclaredType<T>> {};
template <typename R, typename... Parameters>
struct Declared<R(Parameters...)> {
  using type = DeclaredType<R>(DeclaredType<Parameters>...);
};

// Both must be passed in the same way.
template <typename Theirs, typename Ours>
struct Alike : std::type_identity<Ours> {
  static_assert(sizeof(Theirs) == sizeof(Ours) && alignof(Theirs) == alignof(Ours));
  static_assert(std::is_class_v<Theirs> == std::is_class_v<Ours>);
  static_assert(std::is_trivially_copyable_v<Ours> && !std::is_floating_point_v<Ours>);
};
#define FAM_ALIKE(Theirs, Ours) \
  template <>                   \
  struct Declared<Theirs> : Alike<Theirs, Ours> {}

FAM_ALIKE(CUresult, Result);
FAM_ALIKE(CUdevice_attribute, Attribute);
FAM_ALIKE(CUcontext, ContextHandle);
FAM_ALIKE(CUstream, StreamHandle);
FAM_ALIKE(CUevent, EventHandle);
FAM_ALIKE(unsigned long long, uint64_t);
FAM_ALIKE(CUmemAllocationGranularity_flags, int);
FAM_ALIKE(CUmemLocation, cuda::Location);
FAM_ALIKE(CUmemAllocationProp, AllocationProperties);
FAM_ALIKE(CUmemAccessDesc, AccessDescriptor);

#define FAM_MEMBER(Theirs, their_member, our_member)                                           \
  static_assert(offsetof(Theirs, their_member) == offsetof(DeclaredType<Theirs>, our_member)); \
  static_assert(sizeof(Theirs::their_member) == sizeof(DeclaredType<Theirs>::our_member))

FAM_MEMBER(CUmemLocation, type, type);
FAM_MEMBER(CUmemLocation, id, id);
FAM_MEMBER(CUmemAllocationProp, type, type);
FAM_MEMBER(CUmemAllocationProp, requestedHandleTypes, shareable_as);
FAM_MEMBER(CUmemAllocationProp, location, location);
FAM_MEMBER(CUmemAllocationProp, win32HandleMetaData, windows_only);
FAM_MEMBER(CUmemAllocationProp, allocFlags, flags);
FAM_MEMBER(CUmemAccessDesc, location, location);
FAM_MEMBER(CUmemAccessDesc, flags, flags);

constexpr bool same(auto ours, auto theirs) {
  return static_cast<int64_t>(ours) == static_cast<int64_t>(theirs);
}

static_assert(same(Result::kSuccess, CUDA_SUCCESS));
static_assert(same(Result::kInvalidValue, CUDA_ERROR_INVALID_VALUE));
static_assert(same(Result::kOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY));
static_assert(same(Result::kNotReady, CUDA_ERROR_NOT_READY));
#define FAM_RESULT(name, value, cuda_name) static_assert(same(name, cuda_name));
FAM_SOFT_RESULTS(FAM_RESULT)

static_assert(same(Attribute::kCanMapHostMemory, CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY));
static_assert(same(Attribute::kUnifiedAddressing, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING));
static_assert(same(Attribute::kCanUseHostPointerForRegisteredMemory,
                   CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM));
static_assert(same(Attribute::kHostRegisterSupported, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED));
static_assert(same(Attribute::kVirtualMemoryManagement,
                   CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED));

static_assert(same(cuda::kStreamNonBlocking, CU_STREAM_NON_BLOCKING));
static_assert(same(cuda::kEventDisableTiming, CU_EVENT_DISABLE_TIMING));
static_assert(same(cuda::kHostPortable, CU_MEMHOSTALLOC_PORTABLE));
static_assert(same(cuda::kHostPortable, CU_MEMHOSTREGISTER_PORTABLE));
static_assert(same(cuda::kHostDeviceMap, CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(same(cuda::kHostDeviceMap, CU_MEMHOSTREGISTER_DEVICEMAP));
static_assert(same(cuda::kLocationDevice, CU_MEM_LOCATION_TYPE_DEVICE));
static_assert(same(cuda::kAllocationPinned, CU_MEM_ALLOCATION_TYPE_PINNED));
static_assert(same(cuda::kAccessReadWrite, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
static_assert(same(cuda::kGranularityMinimum, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
static_assert(same(AllocationProperties{}.shareable_as, CU_MEM_HANDLE_TYPE_NONE));

// A call must have the symbol and the signature that a program gets from cuda.h. The one exception
// is the first version of cuEventElapsedTime, which takes the same arguments as the second.
static_assert(std::is_same_v<PFN_cuEventElapsedTime_v2000, decltype(&::cuEventElapsedTime)>);
constexpr bool is_right_symbol(std::string_view ours, std::string_view theirs) {
  return ours == theirs || (ours == "cuEventElapsedTime" && theirs == "cuEventElapsedTime_v2");
}

#define FAM_TEXT(name) #name
#define FAM_CALL(name, suffix, parameters)                       \
  static_assert(is_right_symbol(#name #suffix, FAM_TEXT(name))); \
  static_assert(std::is_same_v<DeclaredType<decltype(::name)>, Result parameters>);
FAM_CUDA_CALLS(FAM_CALL)
FAM_CUDA_OPTIONAL_CALLS(FAM_CALL)
FAM_SOFT_CALLS(FAM_CALL)

}  // namespace
}  // namespace fam::soft
