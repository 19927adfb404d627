// SPDX-License-Identifier: MIT
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#define FAM_TORCH_SINCE(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace fam::offload {

namespace caching = c10::cuda::CUDACachingAllocator;

// Passes every call to another allocator. That includes the virtuals that have a default, which
// would else do nothing or throw where PyTorch's own allocator works.
class Forwarder : public caching::CUDAAllocator {
 public:
  using Index = c10::DeviceIndex;
  using Pool = c10::MempoolId_t;

  explicit Forwarder(CUDAAllocator& next) : next_(next) {}

  // Allocations.
  c10::DataPtr allocate(size_t size) override { return next_.allocate(size); }
  void* raw_alloc(size_t size) override { return next_.raw_alloc(size); }
  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    return next_.raw_alloc_with_stream(size, stream);
  }
  void raw_delete(void* address) override { next_.raw_delete(address); }
  c10::DeleterFnPtr raw_deleter() const override { return next_.raw_deleter(); }
  bool is_simple_data_ptr(const c10::DataPtr& data) const override {
    return next_.is_simple_data_ptr(data);
  }
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    next_.recordStream(data, stream);
  }
  // This one comes back to the overload above, so that a subclass sees both.
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    recordStream(data, c10::cuda::CUDAStream(stream));
  }
  void* getBaseAllocation(void* address, size_t* size) override {
    return next_.getBaseAllocation(address, size);
  }

  // Copies, and other devices and processes.
  void copy_data(void* to, const void* from, size_t size) const override {
    next_.copy_data(to, from, size);
  }
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, size_t size,
                          cudaStream_t stream, bool peer_access) override {
    return next_.memcpyAsync(to, to_device, from, from_device, size, stream, peer_access);
  }
  void enablePeerAccess(Index device, Index peer) override { next_.enablePeerAccess(device, peer); }
  caching::ShareableHandle shareIpcHandle(void* address) override {
    return next_.shareIpcHandle(address);
  }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    return next_.getIpcDevPtr(std::move(handle));
  }

  // Settings.
  std::string name() override { return next_.name(); }
  void init(int devices) override { next_.init(devices); }
  bool initialized() override { return next_.initialized(); }
  void enable(bool caches) override { next_.enable(caches); }
  bool isEnabled() const override { return next_.isEnabled(); }
  double getMemoryFraction(Index device) override { return next_.getMemoryFraction(device); }
  void setMemoryFraction(double fraction, Index device) override {
    next_.setMemoryFraction(fraction, device);
  }
  void emptyCache(Pool pool) override { next_.emptyCache(pool); }

  // Statistics.
  caching::DeviceStats getDeviceStats(Index device) override {
    return next_.getDeviceStats(device);
  }
  void resetAccumulatedStats(Index device) override { next_.resetAccumulatedStats(device); }
  void resetPeakStats(Index device) override { next_.resetPeakStats(device); }
  std::pair<size_t, size_t> getMemoryInfo(Index device) override {
    return next_.getMemoryInfo(device);
  }
  void cacheInfo(Index device, size_t* largest) override { next_.cacheInfo(device, largest); }
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(Index device) override {
    return next_.getExpandableSegmentSizes(device);
  }

  // Private pools.
  void beginAllocateToPool(Index device, Pool pool,
                           std::function<bool(cudaStream_t)> filter) override {
    next_.beginAllocateToPool(device, pool, std::move(filter));
  }
  void endAllocateToPool(Index device, Pool pool) override {
    next_.endAllocateToPool(device, pool);
  }
  void createOrIncrefPool(Index device, Pool pool, std::shared_ptr<CUDAAllocator> source) override {
    next_.createOrIncrefPool(device, pool, std::move(source));
  }
  void releasePool(Index device, Pool pool) override { next_.releasePool(device, pool); }
  int getPoolUseCount(Index device, Pool pool) override {
    return next_.getPoolUseCount(device, pool);
  }
  void setUseOnOOM(Index device, Pool pool, bool use) override {
    next_.setUseOnOOM(device, pool, use);
  }
  void setNoSplit(Index device, Pool pool) override { next_.setNoSplit(device, pool); }
  bool checkPoolLiveAllocations(Index device, Pool pool,
                                const std::unordered_set<void*>& expected) override {
    return next_.checkPoolLiveAllocations(device, pool, expected);
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(Index device, Pool pool) override {
    return next_.getCheckpointState(device, pool);
  }
  caching::CheckpointDelta setCheckpointPoolState(
      Index device, std::shared_ptr<caching::AllocatorState> state) override {
    return next_.setCheckpointPoolState(device, std::move(state));
  }

  // History and observers.
  caching::SnapshotInfo snapshot(Pool pool, bool traces) override {
    return next_.snapshot(pool, traces);
  }
  bool isHistoryEnabled() override { return next_.isHistoryEnabled(); }
  void recordHistory(bool enabled, caching::CreateContextFn recorder, size_t entries,
                     caching::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    next_.recordHistory(enabled, recorder, entries, when, clear, skipped);
  }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& notes) override {
    next_.recordAnnotation(notes);
  }
  void pushCompileContext(std::string& context) override { next_.pushCompileContext(context); }
  void popCompileContext() override { next_.popCompileContext(); }
  void setUserMetadata(const std::string& text) override { next_.setUserMetadata(text); }
  std::string getUserMetadata() override { return next_.getUserMetadata(); }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    next_.attachOutOfMemoryObserver(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    next_.attachAllocatorTraceTracker(std::move(tracker));
  }

#if FAM_TORCH_SINCE(12)
  std::shared_ptr<c10::GatheredContext> getContextForPointer(const void* address) override {
    return next_.getContextForPointer(address);
  }
  void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
    next_.attachOomRejectionObserver(std::move(observer));
  }
#endif
#if FAM_TORCH_SINCE(13)
  void markCaptureBegin(Index device) override { next_.markCaptureBegin(device); }
  void markCaptureEnd(Index device) override { next_.markCaptureEnd(device); }
  c10::DataPtr allocateWithAddress(size_t size, void* address) override {
    return next_.allocateWithAddress(size, address);
  }
#endif
#if FAM_TORCH_SINCE(14)
  bool supportsUserMetadata() override { return next_.supportsUserMetadata(); }
  void annotateMemory(const void* address, const std::string& text) override {
    next_.annotateMemory(address, text);
  }
#endif
#if FAM_TORCH_SINCE(16)
  bool isCaptureContext(Index device) override { return next_.isCaptureContext(device); }
  std::optional<c10::AllocationStreamInfo> allocation_stream_info(
      const void* address) const override {
    return next_.allocation_stream_info(address);
  }
  void restoreExpandableSegment(Index device, cudaStream_t stream, Pool pool, bool small,
                                size_t address, size_t reserved, size_t size,
                                caching::Expandable_Segments_Handle_Type type,
                                const std::vector<std::pair<size_t, size_t>>& mapped) override {
    next_.restoreExpandableSegment(device, stream, pool, small, address, reserved, size, type,
                                   mapped);
  }
#endif

 private:
  CUDAAllocator& next_;
};

}  // namespace fam::offload
