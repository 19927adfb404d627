// SPDX-License-Identifier: MIT
// Kernels of the software GPU, whose work the CPU's operators do on the device's own bytes.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "driver.hpp"

namespace fam::softgpu {

constexpr c10::DispatchKey kKey = c10::DispatchKey::PrivateUse1;

inline bool is_on_device(const at::Tensor& tensor) {
  return tensor.defined() && tensor.device().type() == kType;
}

struct Operand {
  at::Tensor tensor;
  bool writes = false;
  bool reads = !writes;
};

struct Kernel {
  std::string_view name;
  std::vector<Operand> operands;  // those on the host are ignored
  std::span<std::byte> workspace;
  int64_t least_duration = 0;
};

// Runs the body as one kernel on the current stream. Allocate first: an allocation may move any
// storage. Takes the mutable pointer of what is written, and only the const pointer of the rest.
// The body must use only the CPU. No observer sees its operators, and its exception is passed on.
void launch(const Kernel& kernel, const std::function<void()>& body);

// A tensor of the CPU over the bytes of one on the device, at their present address.
at::Tensor on_host(const at::Tensor& tensor);

// The value with each tensor in it replaced.
c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& replace);

// The bytes from a tensor's first element to the end of its last.
size_t extent_of(const at::Tensor& tensor);

// From the current allocator, and with no operator called.
at::Tensor allocate_tensor(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type);

// Gives the storage new memory from its own allocator, and keeps the bytes that fit.
void resize_storage(const c10::Storage& storage, size_t size);

}  // namespace fam::softgpu
