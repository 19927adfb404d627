// SPDX-License-Identifier: MIT
// CUDA's driver, loaded at run time, and the primary context of one GPU.
#pragma once

#include <string>
#include <string_view>

#include "pool/device/cuda/driver_api.hpp"

namespace fam::pool::device::cuda {

class Driver {
 public:
  // Loads and initialises the library. It stays loaded, since a driver has threads of its own.
  explicit Driver(const std::string& library);

  // Such as "CUDA_ERROR_OUT_OF_MEMORY (2)".
  [[nodiscard]] std::string describe(Result result) const;
  // Throws ENOMEM or EIO unless `call` has succeeded.
  void check(Result result, std::string_view call) const;

  // NOLINTNEXTLINE(bugprone-macro-parentheses): these are a declarator and its parameters.
#define FAM_CUDA_POINTER(name, suffix, parameters) Result(*name) parameters = nullptr;
  FAM_CUDA_CALLS(FAM_CUDA_POINTER)
  FAM_CUDA_OPTIONAL_CALLS(FAM_CUDA_POINTER)
#undef FAM_CUDA_POINTER
};

// A reference to the context that CUDA's runtime, and so PyTorch, uses for the GPU.
class PrimaryContext {
 public:
  PrimaryContext(const Driver& driver, DeviceHandle device);
  PrimaryContext(const PrimaryContext&) = delete;
  PrimaryContext& operator=(const PrimaryContext&) = delete;
  ~PrimaryContext();

  [[nodiscard]] ContextHandle handle() const { return handle_; }

  // While it lives, the context is the thread's current one.
  class Current {
   public:
    explicit Current(const PrimaryContext& context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Driver& driver_;
    bool pushed_ = false;
  };

 private:
  const Driver& driver_;
  DeviceHandle device_;
  ContextHandle handle_ = nullptr;
};

}  // namespace fam::pool::device::cuda
