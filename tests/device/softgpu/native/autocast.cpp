// SPDX-License-Identifier: MIT
// Autocast by CUDA's lists of operators. The kernels are boxed, since PyTorch's templates for them
// are slow to compile.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <initializer_list>

#include "kernel.hpp"

namespace fam::softgpu {
namespace {

using at::autocast::CastPolicy;

bool is_eligible(const c10::IValue& value) {
  return value.isTensor() && at::autocast::is_eligible(value.toTensor(), kType);
}

void cast_all(std::span<c10::IValue> arguments, at::ScalarType type) {
  for (c10::IValue& argument : arguments) {
    argument = map_tensors(argument, [type](const at::Tensor& tensor) {
      return at::autocast::cached_cast(type, tensor, kType);
    });
  }
}

template <CastPolicy kPolicy>
void autocast(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(c10::DispatchKey::AutocastPrivateUse1);
  const std::span<c10::IValue> arguments =
      std::span(*stack).last(handle.schema().arguments().size());
  const at::ScalarType lower = at::autocast::get_autocast_dtype(kType);
  if constexpr (kPolicy == CastPolicy::fp32_set_opt_dtype) {
    c10::IValue& type = arguments[handle.schema().argumentIndexWithName("dtype").value()];
    if (type.isNone() && is_eligible(arguments[0])) {
      type = at::kFloat;
    }
  } else if constexpr (kPolicy == CastPolicy::promote) {
    const bool is_wide = std::ranges::any_of(arguments, [](const c10::IValue& argument) {
      return is_eligible(argument) && argument.toTensor().scalar_type() == at::kFloat;
    });
    cast_all(arguments, is_wide ? at::kFloat : lower);
  } else {
    cast_all(arguments, kPolicy == CastPolicy::fp32 ? at::kFloat : lower);
  }
  handle.callBoxed(stack);
}

template <CastPolicy kPolicy>
void add_policy(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* const name : names) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<autocast<kPolicy>>());
  }
}

#define SOFTGPU_NAME(name, ...) #name __VA_OPT__("." #__VA_ARGS__),

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): the macro joins a name and its overload.
  add_policy<CastPolicy::lower_precision_fp>(library, {AT_FORALL_LOWER_PRECISION_FP(SOFTGPU_NAME)});
  add_policy<CastPolicy::fp32>(library, {AT_FORALL_FP32(SOFTGPU_NAME)});
  add_policy<CastPolicy::fp32_set_opt_dtype>(library, {AT_FORALL_FP32_SET_OPT_DTYPE(SOFTGPU_NAME)});
  add_policy<CastPolicy::promote>(library, {AT_FORALL_PROMOTE(SOFTGPU_NAME)});
  // NOLINTEND(bugprone-suspicious-missing-comma)
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

}  // namespace
}  // namespace fam::softgpu
