// SPDX-License-Identifier: MIT
#include "fallback.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>
#include <torch/library.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <unordered_map>

#include "hooks.hpp"
#include "kernel.hpp"
#include "timing.hpp"
#include "workspaces.hpp"

namespace fam::softgpu {
namespace {

using torch::jit::Stack;

constexpr c10::DispatchKeySet kCpuKeys(c10::DispatchKey::CPU);

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

// What an operator's schema and name say of how CUDA runs it.
struct Traits {
  explicit Traits(const c10::OperatorHandle& handle) {
    const c10::FunctionSchema& schema = handle.schema();
    const std::string_view name = std::string_view(schema.name()).substr(std::strlen("aten::"));
    const auto is_fresh = [](const c10::Argument& result) { return !result.alias_info(); };
    const auto is_number = [](const c10::Argument& result) {
      return result.type()->isSubtypeOf(*c10::NumberType::get()) ||
             result.type()->kind() == c10::BoolType::Kind;
    };
    allocates = std::ranges::any_of(schema.returns(), is_fresh) ||
                std::ranges::any_of(schema.arguments(), &c10::Argument::is_out);
    is_foreach = name.starts_with("_foreach_");
    is_product = is_one_of(name, {"mm", "bmm", "addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm",
                                  "addmv", "addmv_", "dot", "_addmm_activation"});
    overwrites = is_one_of(name, {"fill_", "zero_", "_foreach_zero_", "_foreach_copy_"}) ||
                 handle.hasTag(at::Tag::nondeterministic_seeded);
    is_index = name == "index";
    is_dropout = name == "native_dropout";
    hides_writes = is_one_of(name, {"native_batch_norm", "batch_norm_update_stats"});
    waits = std::ranges::any_of(schema.returns(), is_number) ||
            (handle.hasTag(at::Tag::dynamic_output_shape) && !is_index);
  }

  bool allocates;  // or may resize an argument
  bool is_foreach;
  bool is_product;
  bool overwrites;  // without reading
  bool is_index;
  bool is_dropout;
  bool hides_writes;  // to the running statistics
  bool waits;         // since the host needs a result, or the size of one
};

// The CPU's kernel takes no generator, and would use the CPU's.
Stack native_dropout(const at::Tensor& input, double probability, bool trains) {
  const double kept = trains ? 1 - probability : 1;
  const at::Tensor mask = at::empty_like(input, input.options().dtype(at::kBool));
  if (trains) {
    mask.bernoulli_(kept, host_generator({}));
  } else {
    mask.fill_(true);
  }
  return {input.mul(mask).mul_(kept == 0 ? 0 : 1 / kept), mask};
}

// One call of an operator.
//
// A kernel on CUDA allocates its outputs and then runs, but the shapes of the CPU's outputs are
// known only afterwards. So an operator that allocates is first rehearsed: in its place on the
// stream, it computes into host memory and changes nothing. The software GPU sees no time and no
// access in that. Then the outputs are allocated, which may fail or move the inputs, and one kernel
// that declares every access stores the results. Other operators work on the device's bytes.
class Call {
 public:
  Call(const c10::OperatorHandle& handle, const Traits& traits, Stack arguments)
      : handle_(handle), traits_(traits), arguments_(std::move(arguments)) {
    kernel_.name = handle.schema().name();
    for (size_t index = 0; index < arguments_.size(); ++index) {
      add_operands(handle.schema().arguments()[index], arguments_[index]);
    }
  }

  Stack run() {
    if (stray_.defined()) {
      // On CUDA too, a foreach operator over several devices is a loop.
      TORCH_CHECK(traits_.is_foreach, "Expected all tensors to be on the same device, but ",
                  kernel_.name, " found at least two devices, soft:0 and ", stray_.device());
      handle_.redispatchBoxed(kCpuKeys, &arguments_);
      return std::move(arguments_);
    }
    Stack results = traits_.allocates ? run_rehearsed() : run_in_place();
    finish();
    return results;
  }

 private:
  struct StandIn {
    at::Tensor device;
    at::Tensor host;
  };

  bool is_written(const c10::Argument& argument) const {
    if (traits_.hides_writes && argument.name().starts_with("running_")) {
      const std::optional<int> training = handle_.schema().argumentIndexWithName("training");
      return !training || arguments_[*training].toBool();
    }
    return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
  }

  void add_operands(const c10::Argument& argument, const c10::IValue& value) {
    map_tensors(value, [&](const at::Tensor& tensor) {
      const bool writes = is_written(argument);
      if (is_on_device(tensor)) {
        kernel_.operands.push_back(
            {tensor, writes, !writes || !(argument.is_out() || traits_.overwrites)});
      } else if (tensor.numel() > 0 && (writes || tensor.dim() > 0) &&
                 !is_one_of(argument.name(), {"indices", "scalars"})) {
        stray_ = tensor;
      }
      return tensor;
    });
  }

  c10::IValue host_argument(const c10::Argument& argument, const c10::IValue& value) {
    if (argument.name() == "generator") {
      return host_generator(value.toOptional<at::Generator>());
    }
    if (value.isDevice()) {
      return c10::Device(c10::kCPU);
    }
    return map_tensors(value, [&](const at::Tensor& tensor) {
      at::Tensor& host = hosts_[tensor.unsafeGetTensorImpl()];
      if (!host.defined()) {
        host = on_host(tensor);
        originals_.emplace(host.unsafeGetTensorImpl(), tensor);
      }
      return host;
    });
  }

  Stack compute() {
    Stack stack;
    for (size_t index = 0; index < arguments_.size(); ++index) {
      stack.push_back(host_argument(handle_.schema().arguments()[index], arguments_[index]));
    }
    if (traits_.is_dropout) {
      return native_dropout(stack[0].toTensor(), stack[1].toDouble(),
                            stack[2].toOptional<bool>().value_or(true));
    }
    handle_.redispatchBoxed(kCpuKeys, &stack);
    return stack;
  }

  // Makes the rehearsal write to a copy.
  void stage(const at::Tensor& tensor) {
    at::Tensor& host = hosts_[tensor.unsafeGetTensorImpl()];
    if (!host.defined()) {
      host = at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(at::kCPU));
      host.copy_(on_host(tensor));
      originals_.emplace(host.unsafeGetTensorImpl(), tensor);
      staged_.push_back({tensor, host});
    }
  }

  at::Tensor device_result(const at::Tensor& host) {
    at::Tensor& result = originals_[host.unsafeGetTensorImpl()];
    if (!result.defined()) {
      TORCH_CHECK_NOT_IMPLEMENTED(host.layout() == at::kStrided && !host.is_nested(), kernel_.name,
                                  " gives a layout that the software GPU lacks");
      result = allocate_tensor(host.sizes(), host.strides(), host.scalar_type());
      result._set_conj(host.is_conj());
      result._set_neg(host.is_neg());
      kernel_.operands.push_back({result, true});
      outputs_.push_back({result, host});
    }
    return result;
  }

  Stack device_results(const Stack& results) {
    Stack stack;
    for (const c10::IValue& value : results) {
      stack.push_back(map_tensors(value, std::bind_front(&Call::device_result, this)));
    }
    return stack;
  }

  void add_workspace() {
    if (!traits_.is_product) {
      return;
    }
    std::vector<at::Tensor> factors;
    for (const auto& [tensor, writes, reads] : kernel_.operands) {
      if (!writes) {
        factors.push_back(tensor);
      }
    }
    if (factors.size() >= 2 && factors.back().dim() >= 2) {
      const int64_t columns = factors.back().size(-1);
      kernel_.least_duration = product_duration(2 * factors[factors.size() - 2].numel() * columns);
    }
    kernel_.workspace = workspace();
  }

  Stack run_in_place() {
    Stack results;
    add_workspace();
    launch(kernel_, [&] { results = compute(); });
    return device_results(results);
  }

  Stack run_rehearsed() {
    Stack results;
    launch({.name = kernel_.name}, [&] {
      for (const auto& [tensor, writes, reads] : kernel_.operands) {
        if (writes) {
          stage(tensor);
        }
      }
      results = compute();
    });
    for (const auto& [device, host] : staged_) {
      if (device.sizes() != host.sizes()) {
        device.resize_(static_cast<int64_t>(extent_of(host) / host.itemsize()));
        device.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides());
      }
    }
    Stack stack = device_results(results);
    add_workspace();
    launch(kernel_, [this] { store(); });
    return stack;
  }

  void store() {
    for (const auto& [device, host] : staged_) {
      on_host(device).copy_(host);
    }
    for (const auto& [device, host] : outputs_) {
      if (host._is_zerotensor()) {
        on_host(device).zero_();
      } else if (host.numel() > 0) {
        std::memcpy(device.mutable_data_ptr(), host.const_data_ptr(), extent_of(host));
      }
    }
  }

  void finish() const {
    bool waits = traits_.waits;
    for (const auto& [tensor, writes, reads] : kernel_.operands) {
      waits = waits || (traits_.is_index && tensor.scalar_type() == at::kBool);
      // Autograd leaves this to the kernels of foreach operators.
      if (traits_.is_foreach && !traits_.allocates && writes) {
        tensor.unsafeGetTensorImpl()->bump_version();
      }
    }
    if (waits) {
      synchronize_current_stream();
    }
  }

  const c10::OperatorHandle& handle_;
  const Traits& traits_;
  Stack arguments_;
  Kernel kernel_;
  at::Tensor stray_;  // an operand that should be on the device, and is not
  std::unordered_map<c10::TensorImpl*, at::Tensor> hosts_;      // by the device's tensor
  std::unordered_map<c10::TensorImpl*, at::Tensor> originals_;  // by the host's tensor
  std::vector<StandIn> staged_;
  std::vector<StandIn> outputs_;
};

class Fallback final : public c10::OperatorKernel {
 public:
  explicit Fallback(const c10::OperatorHandle& handle) : traits_(handle) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet, Stack* stack) {
    Call call(handle, traits_, torch::jit::pop(*stack, handle.schema().arguments().size()));
    std::ranges::move(call.run(), std::back_inserter(*stack));
  }

 private:
  Traits traits_;
};

// These kernels of the CPU touch no data, so they serve any device.
bool is_portable(const c10::FunctionSchema& schema) {
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  };
  return std::ranges::any_of(schema.returns(), is_view) ||
         is_one_of(schema.name(), {"aten::set_", "aten::is_set_to", "aten::_fused_sdp_choice"});
}

void run_portable(const c10::OperatorHandle& handle, Stack* stack) {
  handle.redispatchBoxed(kCpuKeys, stack);
}

bool is_kernel(const c10::OperatorHandle& handle) {
  const c10::OperatorName& name = handle.operator_name();
  if (name.name.starts_with("aten::_foreach_") ||
      is_one_of(name.name, {"aten::_convolution", "aten::convolution_backward"})) {
    return !name.overload_name.ends_with("out") && name.overload_name != "deprecated";
  }
  return name.name.starts_with("aten::") && handle.hasKernelForDispatchKey(c10::DispatchKey::CPU);
}

}  // namespace

void register_fallback() {
  static auto* const library =
      new torch::Library(torch::Library::IMPL, "aten", kKey, __FILE__, __LINE__);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> handle = dispatcher.findSchema(name);
    if (handle && is_kernel(*handle) && !handle->hasKernelForDispatchKey(kKey)) {
      library->impl(
          c10::toString(name).c_str(),
          is_portable(handle->schema())
              ? torch::CppFunction::makeFromBoxedFunction<run_portable>()
              : torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Fallback>(*handle)));
    }
  }
}

}  // namespace fam::softgpu
