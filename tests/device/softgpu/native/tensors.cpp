// SPDX-License-Identifier: MIT
// The operators that make, resize and copy tensors, which the CPU's kernels cannot serve.
#include <ATen/EmptyTensor.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/set_native.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <torch/library.h>

#include "kernel.hpp"
#include "timing.hpp"

namespace fam::softgpu {
namespace {

void check_options(std::optional<at::Device> device, std::optional<bool> pins) {
  TORCH_CHECK(device.value_or(kDevice).index() <= 0, "there is no device ", *device,
              "; use soft:0");
  TORCH_CHECK(!pins.value_or(false), "Only dense CPU tensors can be pinned");
}

at::Tensor filled_if_deterministic(at::Tensor tensor) {
  if (at::globalContext().deterministicAlgorithms() &&
      at::globalContext().deterministicFillUninitializedMemory()) {
    at::native::fill_empty_deterministic_(tensor);
  }
  return tensor;
}

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                 std::optional<at::Layout>, std::optional<at::Device> device,
                 std::optional<bool> pins, std::optional<at::MemoryFormat> format) {
  check_options(device, pins);
  return filled_if_deterministic(at::detail::empty_generic(sizes, c10::GetAllocator(kType),
                                                           c10::DispatchKeySet(kKey),
                                                           c10::dtype_or_default(type), format));
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         std::optional<at::ScalarType> type, std::optional<at::Layout>,
                         std::optional<at::Device> device, std::optional<bool> pins) {
  check_options(device, pins);
  return filled_if_deterministic(allocate_tensor(sizes, strides, c10::dtype_or_default(type)));
}

// After this the CPU's kernels find the storage large enough, and change only the shape.
void make_room(const c10::Storage& storage, at::IntArrayRef sizes, at::IntArrayRef strides,
               size_t item_size, int64_t offset) {
  const size_t needed = strides.empty()
                            ? at::detail::computeStorageNbytesContiguous(sizes, item_size, offset)
                            : at::detail::computeStorageNbytes(sizes, strides, item_size, offset);
  if (c10::multiply_integers(sizes) > 0 && needed > storage.nbytes()) {
    resize_storage(storage, needed);
  }
}

const at::Tensor& resize(const at::Tensor& self, at::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> format) {
  if (self.sizes() != sizes || format) {
    make_room(self.storage(), sizes, {}, self.itemsize(), self.storage_offset());
  }
  return at::native::resize_(self, sizes, format);
}

at::Tensor& set_storage(at::Tensor& self, c10::Storage storage, int64_t offset,
                        at::IntArrayRef sizes, at::IntArrayRef strides) {
  if (storage.device_type() == kType) {
    make_room(storage, sizes, strides, self.itemsize(), offset);
  }
  return at::native::set_storage_cpu_(self, std::move(storage), offset, sizes, strides);
}

at::Tensor& set_nothing(at::Tensor& self) {
  return set_storage(self, c10::Storage({}, 0, c10::GetAllocator(kType), true), 0, {0}, {});
}

at::Tensor& copy(at::Tensor& target, const at::Tensor& source, bool non_blocking) {
  if (target.is_same(source) || target.numel() == 0) {
    return target;
  }
  const bool crosses_link = is_on_device(target) != is_on_device(source);
  launch({.name = "aten::copy_",
          .operands = {{target, true}, {source, false}},
          .least_duration = crosses_link ? link_duration(target.nbytes()) : 0},
         [&] { on_host(target).copy_(on_host(source)); });
  if (crosses_link && !non_blocking) {
    synchronize_current_stream();
  }
  return target;
}

void record_stream(at::Tensor& self, c10::Stream stream) {
  c10::getDeviceAllocator(kType)->recordStream(self.storage().data_ptr(), stream);
}

// PyTorch lists the devices between which `parameter.data = ...` may move a tensor. CUDA is among
// them, so Module.to() keeps the parameters that an optimizer already holds.
bool can_take_data(const at::Tensor& self, const at::Tensor& from) {
  const auto is_dense = [](const at::Tensor& tensor) {
    return tensor.key_set().has(c10::DispatchKey::Dense) &&
           (tensor.is_cpu() || is_on_device(tensor));
  };
  return is_dense(self) && is_dense(from);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("set_", set_nothing);
  library.impl("set_.source_Storage_storage_offset", set_storage);
  library.impl("copy_", copy);
  library.impl("record_stream", record_stream);
  library.impl("_has_compatible_shallow_copy_type", can_take_data);
  // Attention is then one kernel wherever it is one on the CPU.
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(
      at::native::_fused_sdp_choice_cpp);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", can_take_data);
}

}  // namespace
}  // namespace fam::softgpu
