// SPDX-License-Identifier: MIT
// What ../_library.py calls. None of this is an operator, so no observer sees it.
#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <string>

#include "allocator.hpp"
#include "fallback.hpp"
#include "hooks.hpp"
#include "kernel.hpp"
#include "timing.hpp"
#include "workspaces.hpp"

namespace fam::softgpu {
namespace {

enum Status { kDone, kFailed, kOutOfMemory };

// The message of the thread's last failure.
thread_local std::string last_error;

Status guarded(const std::function<void()>& work) noexcept {
  try {
    enter_context();
    work();
    return kDone;
  } catch (const c10::OutOfMemoryError& error) {
    last_error = error.what_without_backtrace();
    return kOutOfMemory;
  } catch (const c10::Error& error) {
    last_error = error.what_without_backtrace();
  } catch (const std::exception& error) {
    last_error = error.what();
  }
  return kFailed;
}

at::Tensor tensor_of(c10::TensorImpl* impl) {
  return at::Tensor(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
}

// y = a * x + y, or with no `accumulates`, y = a * x.
void launch_scale(uintptr_t stream, float a, const float* x, float* y, size_t count,
                  bool accumulates) {
  if (count == 0) {
    return;
  }
  const size_t size = count * sizeof(float);
  const std::array<soft::Access, 3> accesses{
      {{x, size, false}, {y, accumulates ? size : 0, false}, {y, size, true}}};
  soft::launch_now(stream, accumulates ? "axpy" : "scale", accesses, kernel_duration(accesses),
                   [&] {
                     for (size_t index = 0; index < count; ++index) {
                       y[index] = accumulates ? a * x[index] + y[index] : a * x[index];
                     }
                   });
}

void check_floats(const at::Tensor& tensor) {
  TORCH_CHECK(is_on_device(tensor) && tensor.scalar_type() == at::kFloat && tensor.is_contiguous(),
              "the kernel got a ", tensor.toString(), " with strides ", tensor.strides(),
              "; give it contiguous float32 on the device soft");
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* softgpu_error() { return last_error.c_str(); }

Status softgpu_register() {
  return guarded([] {
    c10::SetAllocator(kType, &CachingAllocator::instance());
    register_hooks();
    register_fallback();
  });
}

Status softgpu_set_default_generator(c10::GeneratorImpl* generator) {
  return guarded([&] {
    set_default_generator(
        at::Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(generator)));
  });
}

Status softgpu_default_settings(soft::Settings* settings, size_t size, size_t* workspace) {
  return guarded([&] {
    TORCH_CHECK(size == sizeof(*settings), "softgpu's Settings differs from soft.hpp's; update it");
    *settings = {};
    *workspace = kDefaultWorkspaceSize;
  });
}

Status softgpu_configure(const soft::Settings* settings, size_t workspace) {
  return guarded([&] {
    soft::configure(*settings);
    set_workspace_size(workspace);
  });
}

Status softgpu_counts(soft::Counts* counts, size_t size) {
  return guarded([&] {
    TORCH_CHECK(size == sizeof(*counts), "softgpu's Counts differs from soft.hpp's; update it");
    *counts = soft::counts();
  });
}

Status softgpu_findings(void (*take)(const char*)) {
  return guarded([&] {
    for (const std::string& finding : soft::findings()) {
      take(finding.c_str());
    }
  });
}

Status softgpu_fail_call(const char* name, uint64_t nth, int error, uint64_t times) {
  return guarded([&] { soft::fail_call(name, nth, error, times); });
}

Status softgpu_drop_wait(uint64_t nth) {
  return guarded([&] { soft::drop_wait(nth); });
}

Status softgpu_drop_waits_of(uintptr_t stream) {
  return guarded([&] { soft::drop_waits_of(stream); });
}

Status softgpu_streams(void (*take)(uintptr_t)) {
  return guarded([&] { std::ranges::for_each(soft::streams(), take); });
}

Status softgpu_deny_attribute(int attribute) {
  return guarded([&] { soft::deny_attribute(attribute); });
}

Status softgpu_free_workspaces() { return guarded(free_workspaces); }

Status softgpu_create_stream(uintptr_t* stream) {
  return guarded([&] { *stream = create_stream(); });
}

Status softgpu_destroy_stream(uintptr_t stream) {
  return guarded([&] { SOFTGPU_CALL(soft::cuStreamDestroy_v2(handle_of(stream))); });
}

Status softgpu_synchronize_stream(uintptr_t stream) {
  return guarded([&] { SOFTGPU_CALL(soft::cuStreamSynchronize(handle_of(stream))); });
}

Status softgpu_wait_stream(uintptr_t waiter, uintptr_t awaited) {
  return guarded([&] {
    soft::EventHandle event = record_event(awaited);
    const soft::Result result = soft::cuStreamWaitEvent(handle_of(waiter), event, 0);
    destroy_event(event);
    check(result, "cuStreamWaitEvent");
  });
}

Status softgpu_raw_axpy(uintptr_t stream, float a, const float* x, float* y, size_t count) {
  return guarded([&] { launch_scale(stream, a, x, y, count, true); });
}

Status softgpu_raw_copy(uintptr_t stream, void* target, const void* source, size_t size) {
  return guarded([&] { launch_copy(stream, target, source, size); });
}

// As an extension would: the input's pointer is taken first, and kept while the result is
// allocated. Without `out`, the caller gives the result back to softgpu_release_tensor().
Status softgpu_scale(c10::TensorImpl* input, float a, c10::TensorImpl* out,
                     c10::TensorImpl** result) {
  return guarded([&] {
    const at::Tensor x = tensor_of(input);
    check_floats(x);
    const auto* const source = x.const_data_ptr<float>();
    at::Tensor y = out != nullptr ? tensor_of(out) : at::empty(x.sizes(), x.options());
    check_floats(y);
    TORCH_CHECK(y.sizes() == x.sizes(), "out has the shape ", y.sizes(), "; give it ", x.sizes());
    launch_scale(current_stream(), a, source, y.mutable_data_ptr<float>(), x.numel(), false);
    *result = out != nullptr ? nullptr : y.unsafeReleaseTensorImpl();
  });
}

Status softgpu_release_tensor(c10::TensorImpl* tensor) {
  return guarded([&] { c10::intrusive_ptr<c10::TensorImpl>::reclaim(tensor); });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace fam::softgpu
