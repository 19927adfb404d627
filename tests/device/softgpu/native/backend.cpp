// SPDX-License-Identifier: MIT
// The software GPU's side of the contract with libfam.torch.offload.
#include "python/libfam/torch/_offload/native/backend.hpp"

#include "allocator.hpp"
#include "workspaces.hpp"

namespace fam::softgpu {
namespace {

offload::Router* installed_router = nullptr;

CachingAllocator& displaced() { return CachingAllocator::instance(); }

void release_either(void* address) {
  if (!installed_router->release(address)) {
    displaced().raw_deallocate(address);
  }
}

class ForwardingAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    void* const address =
        size == 0 ? nullptr : installed_router->allocate(0, size, current_stream());
    if (address == nullptr) {
      return displaced().allocate(size);
    }
    return {address, address, release_either, kDevice};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release_either; }
  void copy_data(void* target, const void* source, size_t size) const override {
    displaced().copy_data(target, source, size);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t pool) override { displaced().emptyCache(pool); }
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    if (!installed_router->record_stream(data.get(), stream.id())) {
      displaced().recordStream(data, stream);
    }
  }
  DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    DeviceStats stats = displaced().getDeviceStats(device);
    installed_router->add_stats(device, stats);
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex device) override {
    displaced().resetAccumulatedStats(device);
    installed_router->reset_accumulated_stats(device);
  }
  void resetPeakStats(c10::DeviceIndex device) override {
    displaced().resetPeakStats(device);
    installed_router->reset_peak_stats(device);
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    return displaced().getMemoryInfo(device);
  }
};

// NOLINTNEXTLINE(cppcoreguidelines-virtual-class-destructor): it is final, and never deleted.
class SoftBackend final : public offload::Backend {
 public:
  c10::DeviceType type() noexcept override { return kType; }
  uintptr_t current_stream(c10::DeviceIndex) override { return softgpu::current_stream(); }

  c10::Allocator* install(offload::Router& router) override {
    TORCH_CHECK(installed_router == nullptr, "the software GPU has a router already");
    installed_router = &router;
    c10::SetAllocator(kType, new ForwardingAllocator, UINT8_MAX);
    return c10::GetAllocator(kType);
  }
  c10::Allocator* native() noexcept override { return &displaced(); }
  uint64_t native_bytes(c10::DeviceIndex device) override {
    return displaced().getDeviceStats(device).reserved_bytes.front().current;
  }
  void empty_cache() override { displaced().emptyCache({}); }
  void free_workspaces() override { softgpu::free_workspaces(); }
};

}  // namespace

extern "C" [[gnu::visibility("default")]] offload::Backend* fam_torch_backend() {
  static SoftBackend backend;
  return &backend;
}

}  // namespace fam::softgpu
