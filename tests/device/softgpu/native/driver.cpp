// SPDX-License-Identifier: MIT
// Contexts, streams and events, and the guard through which PyTorch uses them.
#include "driver.hpp"

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <mutex>
#include <utility>
#include <vector>

namespace fam::softgpu {
namespace {

constexpr size_t kPooledStreams = 32;

thread_local uintptr_t current = 0;

soft::ContextHandle primary_context() {
  static soft::ContextHandle context = [] {
    soft::ContextHandle retained = nullptr;
    check(soft::cuInit(0), "cuInit");
    check(soft::cuDevicePrimaryCtxRetain(&retained, 0), "cuDevicePrimaryCtxRetain");
    return retained;
  }();
  return context;
}

// As on CUDA, PyTorch's streams are never destroyed, and are handed out in turn.
uintptr_t pooled_stream() {
  static std::mutex mutex;
  static std::vector<uintptr_t> pool;
  static size_t turn = 0;
  const std::scoped_lock lock(mutex);
  if (pool.size() < kPooledStreams) {
    pool.push_back(create_stream());
  }
  return pool[turn++ % kPooledStreams];
}

c10::Stream stream_of(uintptr_t handle) {
  return c10::Stream(c10::Stream::UNSAFE, kDevice, static_cast<c10::StreamId>(handle));
}

bool is_done(soft::Result result, const char* call) {
  if (result != soft::Result::kNotReady) {
    check(result, call);
  }
  return result == soft::Result::kSuccess;
}

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return kDevice; }
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() <= 0, "there is no device ", device, "; use soft:0");
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    setDevice(device);
    return kDevice;
  }

  c10::Stream getStream(c10::Device) const override { return stream_of(current); }
  c10::Stream getDefaultStream(c10::Device) const override { return stream_of(0); }
  c10::Stream getNewStream(c10::Device, int) const override { return stream_of(pooled_stream()); }
  c10::Stream getStreamFromGlobalPool(c10::Device, bool) const override {
    return stream_of(pooled_stream());
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return stream_of(std::exchange(current, stream.id()));
  }
  void* getStreamNativeHandle(c10::Stream stream) const override { return handle_of(stream); }
  bool queryStream(const c10::Stream& stream) const override {
    enter_context();
    return is_done(soft::cuStreamQuery(handle_of(stream)), "cuStreamQuery");
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    SOFTGPU_CALL(soft::cuStreamSynchronize(handle_of(stream)));
  }
  void synchronizeDevice(c10::DeviceIndex) const override {
    SOFTGPU_CALL(soft::cuCtxSynchronize());
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex,
              c10::EventFlag flag) const override {
    if (*event == nullptr) {
      const bool is_timed = flag == c10::EventFlag::BACKEND_DEFAULT;
      soft::EventHandle created = nullptr;
      SOFTGPU_CALL(soft::cuEventCreate(&created, is_timed ? 0 : soft::cuda::kEventDisableTiming));
      *event = created;
    }
    SOFTGPU_CALL(soft::cuEventRecord(static_cast<soft::EventHandle>(*event), handle_of(stream)));
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event != nullptr) {
      SOFTGPU_CALL(
          soft::cuStreamWaitEvent(handle_of(stream), static_cast<soft::EventHandle>(event), 0));
    }
  }
  bool queryEvent(void* event) const override {
    return event == nullptr || has_happened(static_cast<soft::EventHandle>(event));
  }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) {
      SOFTGPU_CALL(soft::cuEventSynchronize(static_cast<soft::EventHandle>(event)));
    }
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    float milliseconds = 0;
    SOFTGPU_CALL(soft::cuEventElapsedTime(&milliseconds, static_cast<soft::EventHandle>(start),
                                          static_cast<soft::EventHandle>(end)));
    return milliseconds;
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    if (event != nullptr) {
      destroy_event(static_cast<soft::EventHandle>(event));
    }
  }

  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    c10::getDeviceAllocator(kType)->recordStream(data, stream);
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard)

}  // namespace

void enter_context() {
  thread_local bool entered = false;
  if (!entered) {
    check(soft::cuCtxSetCurrent(primary_context()), "cuCtxSetCurrent");
    entered = true;
  }
}

void check(soft::Result result, const char* call) {
  TORCH_CHECK(result == soft::Result::kSuccess, "the software GPU gave error ",
              static_cast<int>(result), " for ", call);
}

uintptr_t current_stream() { return current; }

uintptr_t create_stream() {
  soft::StreamHandle stream = nullptr;
  SOFTGPU_CALL(soft::cuStreamCreate(&stream, soft::cuda::kStreamNonBlocking));
  return reinterpret_cast<uintptr_t>(stream);
}

void synchronize_current_stream() { SOFTGPU_CALL(soft::cuStreamSynchronize(handle_of(current))); }

soft::EventHandle record_event(uintptr_t stream) {
  soft::EventHandle event = nullptr;
  SOFTGPU_CALL(soft::cuEventCreate(&event, soft::cuda::kEventDisableTiming));
  SOFTGPU_CALL(soft::cuEventRecord(event, handle_of(stream)));
  return event;
}

bool has_happened(soft::EventHandle event) {
  enter_context();
  return is_done(soft::cuEventQuery(event), "cuEventQuery");
}

void destroy_event(soft::EventHandle event) noexcept {
  try {
    SOFTGPU_CALL(soft::cuEventDestroy_v2(event));
  } catch (const c10::Error& error) {
    TORCH_WARN(error.what_without_backtrace());
  }
}

}  // namespace fam::softgpu
