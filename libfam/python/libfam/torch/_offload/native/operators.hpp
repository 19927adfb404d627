// SPDX-License-Identifier: MIT
// What an observer needs to know of PyTorch's operators, on any device.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime.hpp"

namespace fam::offload {

enum class Role {
  kTransparent,  // touches no data itself; the operators that it calls do
  kFactory,      // takes only shapes and types from its arguments
  kKernel,
  kCollective,  // goes on using its operands after it has returned
  // Only on a device:
  kAllocator,  // returns memory that it has not filled, to a caller who may hold raw pointers
  kTuned,      // a kernel that takes another algorithm, and so other bits, if an allocation fails
  kAlias,      // gives its operand's address to another storage
};

struct Traits {
  std::string name;
  Role role = Role::kKernel;
  std::vector<bool> written;  // for each argument
};

inline bool touches_no_data(const c10::OperatorHandle& handle, c10::DispatchKey device) {
  const std::string& name = handle.schema().name();
  const bool is_view = std::ranges::any_of(handle.schema().returns(), [](const auto& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
  const bool is_composite =
      handle.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
      !handle.hasKernelForDispatchKey(device);
  return is_view || is_composite || name == "aten::_unsafe_view" ||
         (handle.hasTag(at::Tag::inplace_view) && !name.starts_with("aten::resize"));
}

inline bool is_factory(const c10::OperatorHandle& handle) {
  const std::string& name = handle.schema().name();
  return !handle.schema().is_mutable() && (name.starts_with("aten::new_") ||
                                           (name.starts_with("aten::") && name.ends_with("_like")));
}

// Null for what is no operator, such as a node of the autograd graph.
template <Role (*kRoleOf)(const c10::OperatorHandle&)>
const Traits* traits_of(const at::RecordFunction& function) {
  // An overload's name lies in its schema, so the address tells overloads apart.
  thread_local std::unordered_map<const char*, Traits> known;
  if (const auto found = known.find(function.name());
      found != known.end() && found->second.name == function.name()) {
    return &found->second;
  }
  const std::optional<c10::OperatorName> name = function.operator_name();
  const auto handle = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  if (!handle) {
    return nullptr;
  }
  Traits traits{.name = function.name(), .role = kRoleOf(*handle)};
  for (const c10::Argument& argument : handle->schema().arguments()) {
    traits.written.push_back(argument.alias_info() != nullptr && argument.alias_info()->isWrite());
  }
  return &known.insert_or_assign(function.name(), std::move(traits)).first->second;
}

// A boxed call's stack may hold more than this operator's arguments, which come last.
template <typename Visit>
void for_each_argument(const at::RecordFunction& function, const Traits& traits, Visit visit) {
  const auto inputs = function.inputs();
  const size_t count = std::min(inputs.size(), traits.written.size());
  for (size_t index = 0; index < count; ++index) {
    visit(inputs[inputs.size() - count + index], traits.written[index]);
  }
}

template <typename Visit>
void for_each_leaf(const c10::IValue& value, const Visit& visit) {
  if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) {
      for_each_leaf(element, visit);
    }
  } else if (value.isTuple()) {
    for (const c10::IValue& element : value.toTupleRef().elements()) {
      for_each_leaf(element, visit);
    }
  } else {
    visit(value);
  }
}

inline c10::StorageImpl& storage_of(const at::Tensor& tensor) {
  return *tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

inline size_t size_of(const c10::StorageImpl& storage) {
  return static_cast<size_t>(storage.sym_nbytes().maybe_as_int().value_or(0));
}

// Unless it has succeeded.
inline void raise_failure_of(const Allocation& allocation) {
  if (allocation.failure != nullptr) {
    TORCH_CHECK_WITH(OutOfMemoryError, allocation.code != ENOSPC && allocation.code != ENOMEM,
                     allocation.failure);
    TORCH_CHECK(false, allocation.failure);
  }
}

// The calls of an optimizer's step() that this thread is in. No allocation may fail there, lest
// half of the parameters be updated. Unlike an optimizer's hooks, the scope also ends when step()
// raises.
class UpdateScope {
 public:
  // For the start of a user's scope. Unless it gives null, close() must follow.
  static std::unique_ptr<at::ObserverContext> of(const at::RecordFunction& function) {
    struct Opened final : at::ObserverContext {};
    if (!std::string_view(function.name()).starts_with("Optimizer.step#")) {
      return nullptr;
    }
    auto opened = std::make_unique<Opened>();
    ++depth_;
    return opened;
  }
  static void close() { --depth_; }
  static bool is_open() { return depth_ > 0; }

 private:
  static inline thread_local uint32_t depth_ = 0;
};

}  // namespace fam::offload
