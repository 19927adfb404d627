// SPDX-License-Identifier: MIT
// The driver's calls for its start, the device and the context.
#include "device/soft/calls.hpp"

namespace fam::soft {
namespace {

void require_device(DeviceHandle device) {
  require(device == 0, "there is no such device", kInvalidDevice);
}

void require_context(const Gpu& gpu, ContextHandle context) {
  require(context == primary_context() && gpu.counts.context_references > 0,
          "the context is not valid", kInvalidContext);
}

const char* name_of(Result result) {
  static constexpr std::pair<Result, const char*> kNames[] = {
      {Result::kSuccess, "CUDA_SUCCESS"},
      {Result::kInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {Result::kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {Result::kNotReady, "CUDA_ERROR_NOT_READY"},
#define FAM_SOFT_NAME(name, value, cuda_name) {name, #cuda_name},
      FAM_SOFT_RESULTS(FAM_SOFT_NAME)
#undef FAM_SOFT_NAME
  };
  const auto* const found =
      std::ranges::find(kNames, result, [](auto entry) { return entry.first; });
  return found == std::end(kNames) ? nullptr : found->second;
}

bool is_known(Attribute attribute) {
  switch (attribute) {
    case Attribute::kCanMapHostMemory:
    case Attribute::kUnifiedAddressing:
    case Attribute::kCanUseHostPointerForRegisteredMemory:
    case Attribute::kHostRegisterSupported:
    case Attribute::kVirtualMemoryManagement:
      return true;
  }
  return false;
}

}  // namespace

// It is neither counted nor made to fail, since it is called after a failure.
extern "C" Result cuGetErrorName(Result result, const char** name) {
  *name = name_of(result);
  return *name != nullptr ? Result::kSuccess : Result::kInvalidValue;
}

extern "C" Result cuInit(unsigned flags) {
  return call(__func__, Needs::kNothing, [&](Gpu&) {
    require(flags == 0, "the flags are not 0");
    process().initialised = true;
  });
}

extern "C" Result cuDeviceGetCount(int* count) {
  return call(__func__, Needs::kInit, [&](Gpu&) { out(count) = 1; });
}

extern "C" Result cuDeviceGet(DeviceHandle* device, int ordinal) {
  return call(__func__, Needs::kInit, [&](Gpu&) {
    require_device(ordinal);
    out(device) = ordinal;
  });
}

extern "C" Result cuDeviceGetAttribute(int* value, Attribute attribute, DeviceHandle device) {
  return call(__func__, Needs::kInit, [&](Gpu&) {
    require_device(device);
    require(is_known(attribute), "the software GPU does not know the attribute");
    out(value) = process().faults.denied_attributes.contains(attribute) ? 0 : 1;
  });
}

extern "C" Result cuDevicePrimaryCtxRetain(ContextHandle* context, DeviceHandle device) {
  return call(__func__, Needs::kInit, [&](Gpu& gpu) {
    require_device(device);
    out(context) = primary_context();
    ++gpu.counts.context_references;
  });
}

extern "C" Result cuDevicePrimaryCtxRelease_v2(DeviceHandle device) {
  return call(__func__, Needs::kInit, [&](Gpu& gpu) {
    require_device(device);
    require_context(gpu, primary_context());
    --gpu.counts.context_references;
  });
}

extern "C" Result cuCtxGetCurrent(ContextHandle* context) {
  return call(__func__, Needs::kInit,
              [&](Gpu&) { out(context) = context_depth() > 0 ? primary_context() : nullptr; });
}

// It replaces the top of the stack, or pops it for null.
extern "C" Result cuCtxSetCurrent(ContextHandle context) {
  return call(__func__, Needs::kInit, [&](Gpu& gpu) {
    size_t& depth = context_depth();
    if (context == nullptr) {
      depth -= depth > 0 ? 1 : 0;
      return;
    }
    require_context(gpu, context);
    depth = std::max<size_t>(depth, 1);
  });
}

extern "C" Result cuCtxPushCurrent_v2(ContextHandle context) {
  return call(__func__, Needs::kInit, [&](Gpu& gpu) {
    require_context(gpu, context);
    ++context_depth();
  });
}

extern "C" Result cuCtxPopCurrent_v2(ContextHandle* context) {
  return call(__func__, Needs::kInit, [&](Gpu&) {
    require(context_depth() > 0, "the thread has no current context", kInvalidContext);
    --context_depth();
    if (context != nullptr) {
      *context = primary_context();
    }
  });
}

extern "C" Result cuCtxRecordEvent(ContextHandle context, EventHandle event) {
  return call(__func__, Needs::kInit, [&](Gpu& gpu) {
    require_context(gpu, context);
    gpu.streams.event(number_of(event)).record(gpu.streams.all_work());
  });
}

extern "C" Result cuCtxSynchronize() {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    ++gpu.counts.host_waits;
    gpu.streams.synchronize(gpu.streams.all_work());
  });
}

}  // namespace fam::soft
