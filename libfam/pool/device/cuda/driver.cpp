// SPDX-License-Identifier: MIT
#include "pool/device/cuda/driver.hpp"

#include <dlfcn.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace fam::pool::device::cuda {
namespace {

template <typename Function>
bool find(void* library, const char* symbol, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  return function != nullptr;
}

template <typename Function>
void require(void* library, const std::string& path, const char* symbol, Function*& function) {
  if (!find(library, symbol, function)) {
    base::fail(ENOTSUP, "{} lacks {}; install NVIDIA's driver for CUDA 12 or later",
               base::quote(path), symbol);
  }
}

}  // namespace

Driver::Driver(const std::string& library) {
  void* const loaded = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (loaded == nullptr) {
    base::fail(ENODEV, "cannot load CUDA's driver ({}); install NVIDIA's driver, or use the CPU",
               base::escape(dlerror()));
  }
#define FAM_REQUIRE(name, suffix, parameters) require(loaded, library, #name #suffix, name);
#define FAM_FIND(name, suffix, parameters) find(loaded, #name #suffix, name);
  FAM_CUDA_CALLS(FAM_REQUIRE)
  FAM_CUDA_OPTIONAL_CALLS(FAM_FIND)
#undef FAM_FIND
#undef FAM_REQUIRE
  if (const Result result = cuInit(0); result != Result::kSuccess) {
    base::fail(ENODEV, "cuInit failed with {}; check nvidia-smi and CUDA_VISIBLE_DEVICES",
               describe(result));
  }
}

std::string Driver::describe(Result result) const {
  const char* name = nullptr;
  if (cuGetErrorName(result, &name) != Result::kSuccess || name == nullptr) {
    name = "an unknown error";
  }
  return fmt::format("{} ({})", name, static_cast<int>(result));
}

void Driver::check(Result result, std::string_view call) const {
  if (result == Result::kOutOfMemory) {
    base::fail(ENOMEM, "{} failed with {}; free some memory, or lower the budget", call,
               describe(result));
  }
  if (result != Result::kSuccess) {
    base::fail(EIO,
               "{} failed with {}; if an earlier kernel is at fault, CUDA_LAUNCH_BLOCKING=1 "
               "shows which",
               call, describe(result));
  }
}

PrimaryContext::PrimaryContext(const Driver& driver, DeviceHandle device)
    : driver_(driver), device_(device) {
  driver.check(driver.cuDevicePrimaryCtxRetain(&handle_, device), "cuDevicePrimaryCtxRetain");
}

PrimaryContext::~PrimaryContext() { driver_.cuDevicePrimaryCtxRelease(device_); }

PrimaryContext::Current::Current(const PrimaryContext& context) : driver_(context.driver_) {
  ContextHandle current = nullptr;
  // Pushing is right in any case, so a failure to ask is no error.
  if (driver_.cuCtxGetCurrent(&current) != Result::kSuccess || current != context.handle_) {
    driver_.check(driver_.cuCtxPushCurrent(context.handle_), "cuCtxPushCurrent");
    pushed_ = true;
  }
}

PrimaryContext::Current::~Current() {
  if (pushed_) {
    ContextHandle popped = nullptr;
    driver_.cuCtxPopCurrent(&popped);
  }
}

}  // namespace fam::pool::device::cuda
