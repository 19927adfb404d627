// SPDX-License-Identifier: MIT
#include "fake_runtime.hpp"

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

namespace fam::fake {
namespace {

struct Allocation {
  size_t size;
  Memory kind;
  int device;
};

std::mutex mutex;  // guards the next
std::map<const char*, Allocation> allocations;
thread_local int current_device = 0;

std::optional<Allocation> find(const void* address) {
  const std::scoped_lock lock(mutex);
  const char* const byte = static_cast<const char*>(address);
  auto next = allocations.upper_bound(byte);
  if (next == allocations.begin()) {
    return std::nullopt;
  }
  --next;
  return byte < next->first + next->second.size ? std::optional(next->second) : std::nullopt;
}

bool is_on_device(const std::optional<Allocation>& end) {
  return end && end->kind != Memory::pinned;
}

// As strict as the documents: the direction must match, and a mapping is closed to other devices.
bool may_copy(const void* to, const void* from, cudaMemcpyKind kind) {
  const auto target = find(to);
  const auto source = find(from);
  if (!is_on_device(target) || !is_on_device(source)) {
    return kind == cudaMemcpyDefault;
  }
  return target->device == source->device ||
         (target->kind != Memory::mapped && source->kind != Memory::mapped);
}

cudaError_t copy_if(bool allowed, void* to, const void* from, size_t size, cudaStream_t stream) {
  if (!allowed) {
    return cudaErrorInvalidValue;
  }
  std::memcpy(to, from, size);
  calls().copies.push_back(stream);
  return cudaSuccess;
}

template <typename Value>
cudaError_t give(Value* result, Value value) {
  *result = value;
  return cudaSuccess;
}

template <typename Handle>
cudaError_t give_handle(Handle* result) {
  static std::atomic<uintptr_t> next = 0x1000;
  return give(result, reinterpret_cast<Handle>(next += 0x100));
}

}  // namespace

void* allocate(Memory kind, size_t size) {
  constexpr size_t alignment = 512;
  void* address = std::aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
  const std::scoped_lock lock(mutex);
  allocations[static_cast<const char*>(address)] = {size, kind, current_device};
  return address;
}

Calls& calls() {
  static Calls seen;
  return seen;
}

// The parameters have the names that CUDA's header gives them.
extern "C" {

cudaError_t cudaGetDeviceCount(int* count) { return give(count, 2); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device); }
cudaError_t cudaSetDevice(int device) { return give(&current_device, device); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "the fake runtime refused a call"; }
const char* cudaGetErrorName(cudaError_t) { return "cudaErrorInvalidValue"; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int) {
  return give(prop, {.totalGlobalMem = card_bytes});
}
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = card_bytes / 2;
  return give(total, card_bytes);
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  return give(devPtr, allocate(Memory::device, size));
}
cudaError_t cudaFree(void* devPtr) {
  const std::scoped_lock lock(mutex);
  if (allocations.erase(static_cast<const char*>(devPtr)) == 0) {
    return cudaErrorInvalidValue;
  }
  std::free(devPtr);
  return cudaSuccess;
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  const auto found = find(ptr);
  const cudaMemoryType host = found ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  return give(attributes, {.type = is_on_device(found) ? cudaMemoryTypeDevice : host});
}
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void*) { return give(handle, {}); }

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return copy_if(may_copy(dst, src, kind), dst, src, count, stream);
}
cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(dst, src, count, kind, nullptr);
}
cudaError_t cudaMemcpyPeerAsync(void* dst, int dstDevice, const void* src, int srcDevice,
                                size_t count, cudaStream_t stream) {
  const auto is_on = [](const void* address, int device) {
    const auto found = find(address);
    return is_on_device(found) && found->device == device;
  };
  return copy_if(is_on(dst, dstDevice) && is_on(src, srcDevice), dst, src, count, stream);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  return give(greatestPriority, -3);
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned int, int) {
  return give_handle(pStream);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  calls().synchronisations.push_back(stream);
  return cudaSuccess;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* pCaptureStatus) {
  return give(pCaptureStatus, cudaStreamCaptureStatusNone);
}
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int) {
  return give_handle(event);
}
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t stream) {
  calls().event_records.push_back(stream);
  return cudaSuccess;
}
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

// PyTorch's inline guards refer to these, but no test gets there.
cudaError_t cudaDeviceSynchronize() { return cudaErrorNotSupported; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned int) {
  return cudaErrorNotSupported;
}
cudaError_t cudaEventElapsedTime(float*, cudaEvent_t, cudaEvent_t) { return cudaErrorNotSupported; }

}  // extern "C"
}  // namespace fam::fake

// All that the backend needs of libtorch_cuda.so, which would load cuBLAS, cuDNN and more.
namespace at::cuda {
void clearCublasWorkspaces() { ++fam::fake::calls().workspace_clearings; }
}  // namespace at::cuda
