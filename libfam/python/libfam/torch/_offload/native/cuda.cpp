// SPDX-License-Identifier: MIT
// The backend for CUDA. PyTorch loads CUDACachingAllocator::allocator anew for each allocation, so
// an allocator that is stored there gets them all, on every thread. Only a storage remembers its
// allocator, for resize_().

#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <atomic>
#include <tuple>

#include "backend.hpp"
#include "cuda/forwarder.hpp"
#include "cuda/statistics.hpp"

namespace at::cuda {
// Its header, CUDAContextLight.h, would need those of cuBLAS, cuSPARSE and cuSOLVER.
C10_IMPORT void clearCublasWorkspaces();
}  // namespace at::cuda

namespace fam::offload {
namespace {

constexpr size_t all_pools = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);

uintptr_t handle_of(cudaStream_t stream) { return reinterpret_cast<uintptr_t>(stream); }

cudaStream_t stream_of(c10::DeviceIndex device) {
  return c10::cuda::getCurrentCUDAStream(device).stream();
}

bool is_host_memory(const void* address) {
  cudaPointerAttributes attributes{};
  C10_CUDA_CHECK(cudaPointerGetAttributes(&attributes, address));
  return attributes.type == cudaMemoryTypeHost;
}

// Asks the router first, and PyTorch's allocator for all that is not a block's.
class RoutingAllocator final : public Forwarder {
 public:
  RoutingAllocator(CUDAAllocator& native, Router& router)
      : Forwarder(native), router_(router), statistics_(native, router, c10::cuda::device_count()) {
    instance = this;
  }

  c10::DataPtr allocate(size_t size) override {
    const Index device = c10::cuda::current_device();
    if (void* address = from_block(device, size, stream_of(device))) {
      return {address, address, &free_any, c10::Device(c10::kCUDA, device)};
    }
    c10::DataPtr data = Forwarder::allocate(size);
    if (active_pools_.load(std::memory_order_relaxed) > 0) {
      give_own_deleter(data);
    }
    return data;
  }

  void* raw_alloc(size_t size) override {
    const Index device = c10::cuda::current_device();
    void* address = from_block(device, size, stream_of(device));
    return address ? address : Forwarder::raw_alloc(size);
  }

  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    void* address = from_block(c10::cuda::current_device(), size, stream);
    return address ? address : Forwarder::raw_alloc_with_stream(size, stream);
  }

  void raw_delete(void* address) override {
    if (address && !to_block(address)) {
      Forwarder::raw_delete(address);
    }
  }

  c10::DeleterFnPtr raw_deleter() const override { return &free_any; }

  using Forwarder::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    if (!data.get() || router_.record_stream(data.get(), handle_of(stream.stream()))) {
      return;
    }
    if (data.get_deleter() != &free_any) {
      return Forwarder::recordStream(data, stream);
    }
    // PyTorch's allocator ignores memory that lacks its deleter. Without a context, this view of
    // the memory frees nothing.
    const c10::DataPtr view(data.get(), nullptr, Forwarder::raw_deleter(), data.device());
    Forwarder::recordStream(view, stream);
  }

  // PyTorch's allocator names the direction as from device to device, which is wrong for a block's
  // memory on the host. And access between peers does not extend to the arena's mappings, so that
  // only cudaMemcpyPeerAsync is sure to reach them from another device.
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t size,
                          cudaStream_t stream, bool peer_access) override {
    if (!router_.owns(to) && !router_.owns(from)) {
      return Forwarder::memcpyAsync(to, to_device, from, from_device, size, stream, peer_access);
    }
    if (to_device == from_device || is_host_memory(to) || is_host_memory(from)) {
      return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream);
    }
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
  }

  // The block orders its memory on the current stream. No operator need be running, so the block
  // may not know of this copy, which must therefore end before anything moves.
  void copy_data(void* to, const void* from, size_t size) const override {
    if (!router_.owns(to) && !router_.owns(from)) {
      return Forwarder::copy_data(to, from, size);
    }
    cudaStream_t stream = stream_of(c10::cuda::current_device());
    C10_CUDA_CHECK(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream));
    C10_CUDA_CHECK(cudaStreamSynchronize(stream));
  }

  // With cudnn.benchmark, cuDNN tries only the algorithms whose workspace is within this. The
  // card's free memory says nothing of what a block can give, and the arena's would make the choice
  // depend on what happens to be resident. The arena's size rules out only what could never fit.
  void cacheInfo(Index device, size_t* largest) override {
    const int64_t arena = statistics_.of_blocks(device).reserved_bytes[all_pools].current;
    if (!router_.is_open(device) || arena <= 0) {
      return Forwarder::cacheInfo(device, largest);
    }
    *largest = std::max(*largest, static_cast<size_t>(arena));
  }

  caching::DeviceStats getDeviceStats(Index device) override { return statistics_.read(device); }
  void resetPeakStats(Index device) override { statistics_.reset_peaks(device); }
  void resetAccumulatedStats(Index device) override {
    Forwarder::resetAccumulatedStats(device);
    router_.reset_accumulated_stats(device);
  }
  void settle_peaks(Index device) { statistics_.settle(device); }

  caching::ShareableHandle shareIpcHandle(void* address) override {
    refuse_sharing(address);
    return Forwarder::shareIpcHandle(address);
  }

  // Its callers want the address to give to cudaIpcGetMemHandle.
  void* getBaseAllocation(void* address, size_t* size) override {
    refuse_sharing(address);
    return Forwarder::getBaseAllocation(address, size);
  }

  // The calls that begin something are refused, and those that end something always pass.
  void beginAllocateToPool(Index device, Pool pool,
                           std::function<bool(cudaStream_t)> filter) override {
    refuse_pools(device);
    Forwarder::beginAllocateToPool(device, pool, std::move(filter));
    ++active_pools_;
  }

  void endAllocateToPool(Index device, Pool pool) override {
    Forwarder::endAllocateToPool(device, pool);
    // A pool that began before this allocator was installed was not counted.
    int count = active_pools_.load();
    while (count > 0 && !active_pools_.compare_exchange_weak(count, count - 1)) {
    }
  }

  void createOrIncrefPool(Index device, Pool pool, std::shared_ptr<CUDAAllocator> source) override {
    refuse_pools(device);
    Forwarder::createOrIncrefPool(device, pool, std::move(source));
  }

  caching::CheckpointDelta setCheckpointPoolState(
      Index device, std::shared_ptr<caching::AllocatorState> state) override {
    refuse_pools(device);
    caching::CheckpointDelta delta = Forwarder::setCheckpointPoolState(device, std::move(state));
    for (c10::DataPtr& data : delta.dataptrs_allocd) {
      give_own_deleter(data);
    }
    return delta;
  }

#if FAM_TORCH_SINCE(13)
  c10::DataPtr allocateWithAddress(size_t size, void* address) override {
    refuse_pools(c10::cuda::current_device());
    c10::DataPtr data = Forwarder::allocateWithAddress(size, address);
    give_own_deleter(data);
    return data;
  }
#endif
#if FAM_TORCH_SINCE(16)
  std::optional<c10::AllocationStreamInfo> allocation_stream_info(
      const void* address) const override {
    return router_.owns(address) ? std::nullopt : Forwarder::allocation_stream_info(address);
  }
#endif

 private:
  static void free_any(void* address) { instance->raw_delete(address); }

  // Inductor's CUDA graphs insist that memory of their pools has the deleter that raw_deleter()
  // names, and they must still work after a block. All other memory of PyTorch's keeps its own.
  void give_own_deleter(c10::DataPtr& data) const {
    std::ignore = data.compare_exchange_deleter(Forwarder::raw_deleter(), &free_any);
  }

  // Null if PyTorch's allocator is to serve the request.
  void* from_block(Index device, size_t size, cudaStream_t stream) {
    if (size == 0) {
      return nullptr;
    }
    void* address = nullptr;
    try {
      address = router_.allocate(device, size, handle_of(stream));
    } catch (const c10::OutOfMemoryError&) {
      const auto [allocated, reserved] = totals(device);
      c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(size), allocated, reserved,
                                       c10::Device(c10::kCUDA, device));
      throw;
    }
    statistics_.grows(device, address ? Statistics::Side::block : Statistics::Side::native);
    if (address) {
      block_device_.store(device, std::memory_order_relaxed);
      if (c10::memoryProfilingEnabled()) {
        report(device, address, static_cast<int64_t>(size));
      }
    }
    return address;
  }

  // False if the address is not a block's.
  bool to_block(void* address) {
    const Index device = block_device_.load(std::memory_order_relaxed);
    if (device < 0 || !c10::memoryProfilingEnabled()) {
      return router_.release(address);
    }
    // Moves change addresses, so only the router's books can tell how much this frees.
    const auto held = [&] {
      return statistics_.of_blocks(device).allocated_bytes[all_pools].current;
    };
    const int64_t before = held();
    if (!router_.release(address)) {
      return false;
    }
    if (const int64_t change = held() - before; change < 0) {
      report(device, address, change);
    }
    return true;
  }

  void report(Index device, void* address, int64_t change) {
    const auto [allocated, reserved] = totals(device);
    c10::reportMemoryUsageToProfiler(address, change, allocated, reserved,
                                     c10::Device(c10::kCUDA, device));
  }

  std::pair<size_t, size_t> totals(Index device) {
    const caching::DeviceStats stats = statistics_.read(device);
    return {stats.allocated_bytes[all_pools].current, stats.reserved_bytes[all_pools].current};
  }

  void refuse_pools(Index device) {
    TORCH_CHECK(!router_.is_open(device),
                "libfam: CUDA graph capture and torch.cuda.MemPool need addresses that stay fixed, "
                "and an offload block is open on cuda:",
                static_cast<int>(device), "; use them outside the block");
  }

  void refuse_sharing(const void* address) {
    TORCH_CHECK(!router_.owns(address),
                "libfam: CUDA IPC cannot share the memory of an offload block, which moves; send a "
                "CPU copy, such as tensor.cpu()");
  }

  static inline RoutingAllocator* instance = nullptr;  // a deleter is a plain function

  Router& router_;
  Statistics statistics_;
  std::atomic<int> active_pools_ = 0;
  std::atomic<Index> block_device_ = -1;  // where a block last allocated
};

class CudaBackend final : public Backend {
 public:
  c10::DeviceType type() noexcept override { return c10::kCUDA; }
  uintptr_t current_stream(c10::DeviceIndex device) override {
    return handle_of(stream_of(device));
  }

  c10::Allocator* install(Router& router) override {
    TORCH_CHECK(!routing_, "libfam: its allocator for CUDA is already installed");
    caching::CUDAAllocator& native = own();
    // A pluggable allocator has no statistics. cudaMallocAsync's memory is the driver's to keep or
    // give back. So with neither could a budget be held.
    TORCH_CHECK(native.name() == "native", "libfam: offload needs PyTorch's native allocator for ",
                "CUDA, and this process uses '", native.name(),
                "'; remove 'backend:' from PYTORCH_ALLOC_CONF and PYTORCH_CUDA_ALLOC_CONF, and do "
                "not call torch.cuda.change_current_allocator()");
    TORCH_CHECK(native.initialized(), "libfam: CUDA is not initialised; call torch.cuda.init()");
    // It is never deleted, because tensors are freed until the process ends.
    routing_ = new RoutingAllocator(native, router);
    displaced_ = &native;
    caching::allocator.store(routing_);
    // torch.accelerator and new storages look here. A lower priority than that of the present one,
    // which differs between releases, would be ignored in silence.
    c10::SetAllocator(c10::kCUDA, routing_, UINT8_MAX);
    return routing_;
  }

  c10::Allocator* native() noexcept override { return &own(); }
  uint64_t native_bytes(c10::DeviceIndex device) override {
    return static_cast<uint64_t>(own().getDeviceStats(device).reserved_bytes[all_pools].current);
  }
  void empty_cache() override { own().emptyCache({0, 0}); }
  void free_workspaces() override { at::cuda::clearCublasWorkspaces(); }
  void settle_peaks(c10::DeviceIndex device) override {
    if (routing_) {
      routing_->settle_peaks(device);
    }
  }

 private:
  // PyTorch's allocator, whether it has been displaced yet or not.
  caching::CUDAAllocator& own() noexcept { return displaced_ ? *displaced_ : *caching::get(); }

  caching::CUDAAllocator* displaced_ = nullptr;
  RoutingAllocator* routing_ = nullptr;
};

}  // namespace
}  // namespace fam::offload

extern "C" C10_EXPORT fam::offload::Backend* fam_torch_backend() {
  static auto* const backend = new fam::offload::CudaBackend;
  return backend;
}
