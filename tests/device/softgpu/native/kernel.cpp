// SPDX-License-Identifier: MIT
#include "kernel.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <exception>
#include <utility>

#include "allocator.hpp"
#include "timing.hpp"

namespace fam::softgpu {
namespace {

std::vector<soft::Access> accesses_of(const Kernel& kernel) {
  // A copy on write allocates, so no address is final until all the mutable pointers are taken.
  // CUDA's kernels for lists take none.
  const bool is_for_lists = kernel.name.find("_foreach_") != std::string_view::npos ||
                            kernel.name.find("_fused_adam") != std::string_view::npos;
  for (const auto& [tensor, writes, reads] : kernel.operands) {
    if (writes && is_on_device(tensor) && !is_for_lists) {
      tensor.mutable_data_ptr();
    }
  }
  std::vector<soft::Access> accesses;
  for (const auto& [tensor, writes, reads] : kernel.operands) {
    if (!is_on_device(tensor) || tensor.numel() == 0) {
      continue;
    }
    accesses.push_back({tensor.const_data_ptr(), extent_of(tensor), writes});
    if (writes && reads) {
      accesses.push_back({tensor.const_data_ptr(), extent_of(tensor), false});
    }
  }
  if (!kernel.workspace.empty()) {
    accesses.push_back({kernel.workspace.data(), kernel.workspace.size(), true});
  }
  return accesses;
}

}  // namespace

void launch(const Kernel& kernel, const std::function<void()>& body) {
  enter_context();
  const std::vector<soft::Access> accesses = accesses_of(kernel);
  const int64_t duration =
      kernel.operands.empty() ? 0 : kernel_duration(accesses, kernel.least_duration);
  std::exception_ptr failure;
  soft::launch_now(current_stream(), kernel.name, accesses, duration, [&] {
    const at::DisableRecordFunctionGuard unobserved;
    const c10::impl::ExcludeDispatchKeyGuard plain(c10::autocast_dispatch_keyset |
                                                   c10::autograd_dispatch_keyset);
    try {
      std::ranges::fill(kernel.workspace, std::byte{0xb1});
      body();
    } catch (...) {
      failure = std::current_exception();
    }
  });
  if (failure) {
    std::rethrow_exception(failure);
  }
}

at::Tensor on_host(const at::Tensor& tensor) {
  if (!is_on_device(tensor)) {
    return tensor;
  }
  const c10::Storage& bytes = tensor.storage();
  c10::Storage storage({}, bytes.nbytes(), {const_cast<void*>(bytes.data()), c10::kCPU});
  at::Tensor alias = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                     tensor.storage_offset());
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& replace) {
  if (value.isTensor() && value.toTensor().defined()) {
    return replace(value.toTensor());
  }
  if (!value.isTensorList() && !value.isOptionalTensorList()) {
    return value;
  }
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) {
    list.push_back(map_tensors(element, replace));
  }
  return list;
}

size_t extent_of(const at::Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

at::Tensor allocate_tensor(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type) {
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(kType),
                                           c10::DispatchKeySet(kKey), type);
}

void resize_storage(const c10::Storage& storage, size_t size) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  c10::DataPtr memory = storage.allocator()->allocate(size);
  if (storage.data() != nullptr) {
    launch_copy(current_stream(), memory.get(), storage.data(), std::min(size, storage.nbytes()));
  }
  storage.set_data_ptr_noswap(std::move(memory));
  storage.set_nbytes(size);
}

}  // namespace fam::softgpu
