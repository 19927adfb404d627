// SPDX-License-Identifier: MIT
// All that depends on PyTorch's C++ interface: an allocator, and an observer of operators. Neither
// changes what is dispatched, so results cannot differ. ../shim.py compiles and calls this file.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime.hpp"

namespace fam::offload {
namespace {

Runtime* runtime = nullptr;
c10::Allocator* ordinary = nullptr;  // the one that ours displaced

// The calls of an optimizer's step() that this thread is in. No allocation may fail there, lest
// half of the parameters be updated.
thread_local uint32_t updates = 0;

// oneDNN frees through whichever allocator is current, so this gets ordinary memory too.
void release(void* buffer) {
  if (runtime->release(buffer)) {
    c10::profiledCPUMemoryReporter().Delete(buffer);
  } else {
    ordinary->raw_deallocate(buffer);
  }
}

class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    const auto [buffer, failure] = runtime->allocate(size, updates == 0);
    TORCH_CHECK_WITH(OutOfMemoryError, failure == nullptr, failure);
    if (buffer == nullptr) {
      return ordinary->allocate(size);
    }
    c10::profiledCPUMemoryReporter().New(buffer, size);
    return {buffer, buffer, release, c10::DeviceType::CPU};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }

  void copy_data(void* target, const void* source, size_t size) const override {
    default_copy_data(target, source, size);
  }
};

// Never removed or destroyed, since storages refer to it for as long as they live.
Allocator* allocator = nullptr;

const void* buffer_of(c10::StorageImpl& storage) {
  const c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
  return data.get_deleter() == release ? data.get_context() : nullptr;
}

enum class Role {
  kTransparent,  // touches no data itself; the operators that it calls do
  kFactory,      // takes only shapes and types from its arguments
  kKernel,
};

struct Traits {
  std::string name;
  Role role = Role::kKernel;
  std::vector<bool> written;  // for each argument
};

Role role_of(const c10::OperatorHandle& handle) {
  const std::string& name = handle.schema().name();
  const bool is_view = std::ranges::any_of(handle.schema().returns(), [](const auto& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
  const bool is_composite =
      handle.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
      !handle.hasKernelForDispatchKey(c10::DispatchKey::CPU);
  // On the CPU a foreach operator is a loop. As one operator it would need the whole model in HBM.
  if (is_view || is_composite || name == "aten::_unsafe_view" ||
      name.starts_with("aten::_foreach_") ||
      (handle.hasTag(at::Tag::inplace_view) && !name.starts_with("aten::resize"))) {
    return Role::kTransparent;
  }
  const bool is_factory =
      name.starts_with("aten::new_") || (name.starts_with("aten::") && name.ends_with("_like"));
  return is_factory && !handle.schema().is_mutable() ? Role::kFactory : Role::kKernel;
}

// Null for what is no operator, such as a node of the autograd graph.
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
  Traits traits{.name = function.name(), .role = role_of(*handle)};
  for (const c10::Argument& argument : handle->schema().arguments()) {
    traits.written.push_back(argument.alias_info() != nullptr && argument.alias_info()->isWrite());
  }
  return &known.insert_or_assign(function.name(), std::move(traits)).first->second;
}

void add_operands(const c10::IValue& value, bool written, std::vector<Operand>& operands) {
  if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) {
      add_operands(element, written, operands);
    }
  } else if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (tensor.defined() && tensor.is_cpu() && tensor.has_storage()) {
      c10::StorageImpl& storage =
          *tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
      const auto size = static_cast<size_t>(storage.sym_nbytes().maybe_as_int().value_or(0));
      operands.push_back({buffer_of(storage), size, written});
    }
  }
}

struct Begun final : at::ObserverContext {};

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& function) {
  // Unlike an optimizer's hooks, this scope also ends when step() raises.
  if (function.scope() == at::RecordScope::USER_SCOPE) {
    const bool is_update = std::string_view(function.name()).starts_with("Optimizer.step#");
    updates += is_update ? 1 : 0;
    return is_update ? std::make_unique<Begun>() : nullptr;
  }
  const Traits* const traits = traits_of(function);
  if (traits == nullptr || traits->role == Role::kTransparent) {
    return nullptr;
  }
  thread_local std::vector<Operand> operands;
  operands.clear();
  if (traits->role == Role::kKernel) {
    // A boxed call's stack may hold more than this operator's arguments, which come last.
    const auto inputs = function.inputs();
    const size_t count = std::min(inputs.size(), traits->written.size());
    for (size_t index = 0; index < count; ++index) {
      add_operands(inputs[inputs.size() - count + index], traits->written[index], operands);
    }
  }
  auto begun = std::make_unique<Begun>();
  return runtime->begin(function.name(), operands.data(), operands.size()) ? std::move(begun)
                                                                           : nullptr;
}

void on_end(const at::RecordFunction& function, at::ObserverContext* begun) {
  if (begun != nullptr && function.scope() == at::RecordScope::USER_SCOPE) {
    --updates;
  } else if (begun != nullptr) {
    runtime->end();
  }
}

// Kernels choose their path by alignment, and a mapped checkpoint's tensors may have any.
size_t misalignment(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % c10::gAlignment;
}

// The memory of a storage that has left its pool.
struct Exported {
  c10::DataPtr memory;
  c10::DataPtr former;  // a kernel or another thread may still be reading it
};

void delete_exported(void* context) { delete static_cast<Exported*>(context); }

struct Export {
  c10::StorageImpl* storage;
  std::unique_ptr<Exported> result;
};

void finish_export(void* context) {
  auto& [storage, result] = *static_cast<Export*>(context);
  if (buffer_of(*storage) == nullptr) {
    return;  // another thread was first
  }
  c10::DataPtr& data = storage->_mutable_data_ptr_no_checks();
  std::byte* const target =
      static_cast<std::byte*>(result->memory.get()) + misalignment(data.get());
  std::memcpy(target, data.get(), storage->nbytes());
  Exported* const kept = result.release();
  kept->former = storage->set_data_ptr({target, kept, delete_exported, c10::DeviceType::CPU});
}

struct Copy {
  c10::StorageImpl* storage;
  void* target;
};

void finish_copy(void* context) {
  const auto [storage, target] = *static_cast<Copy*>(context);
  std::memcpy(target, storage->_mutable_data_ptr_no_checks().get(), storage->nbytes());
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Call once.
void fam_torch_install(Runtime* given) {
  runtime = given;
  ordinary = c10::GetCPUAllocator();
  allocator = new Allocator;
  c10::SetCPUAllocator(allocator, UINT8_MAX);
}

// Observes the calling thread's operators, until the handle is given to fam_torch_unobserve().
uint64_t fam_torch_observe() {
  return at::addThreadLocalCallback(
      at::RecordFunctionCallback(on_start, on_end)
          .needsInputs(true)
          .scopes({at::RecordScope::FUNCTION, at::RecordScope::USER_SCOPE}));
}

void fam_torch_unobserve(uint64_t handle) { at::removeCallback(handle); }

// 0 if PyTorch did not allocate the storage's memory, 1 if it did, 2 if an open block has it.
int fam_torch_owner(c10::StorageImpl* storage) {
  if (const void* const buffer = buffer_of(*storage)) {
    return runtime->is_managed(buffer) ? 2 : 1;
  }
  const c10::DeleterFnPtr deleter = storage->_mutable_data_ptr_no_checks().get_deleter();
  return deleter == ordinary->raw_deleter() || deleter == delete_exported ? 1 : 0;
}

// Moves a storage's bytes into the calling thread's pool. Returns null, or why it could not.
const char* fam_torch_adopt(c10::StorageImpl* storage) {
  const void* const data = storage->_mutable_data_ptr_no_checks().get();
  const auto [buffer, failure] = runtime->copy_in(data, storage->nbytes(), misalignment(data));
  if (buffer != nullptr) {
    storage->set_data_ptr_noswap({static_cast<std::byte*>(buffer) + misalignment(data), buffer,
                                  release, c10::DeviceType::CPU});
    if (storage->allocator() == ordinary) {
      storage->set_allocator(allocator);
    }
  }
  return failure;
}

// Moves a storage's bytes from a pool to ordinary memory. Returns false for lack of that.
bool fam_torch_export(c10::StorageImpl* storage) {
  try {
    const size_t offset = misalignment(storage->_mutable_data_ptr_no_checks().get());
    Export job{storage, std::make_unique<Exported>()};
    job.result->memory = ordinary->allocate(offset + storage->nbytes());
    runtime->between_operators(buffer_of(*storage), finish_export, &job);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

// Copies a storage's bytes from where they lie.
void fam_torch_copy_out(c10::StorageImpl* storage, void* target) {
  Copy job{storage, target};
  runtime->between_operators(buffer_of(*storage), finish_copy, &job);
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace fam::offload
