// SPDX-License-Identifier: MIT
#include "hooks.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include <map>
#include <mutex>
#include <utility>

#include "kernel.hpp"

namespace fam::softgpu {
namespace {

// A seed gives the numbers that it gives on the CPU.
class GeneratorImpl final : public c10::GeneratorImpl {
 public:
  explicit GeneratorImpl(at::Generator host)
      : c10::GeneratorImpl(kDevice, c10::DispatchKeySet(kKey)), host_(std::move(host)) {}

  const at::Generator& host() const { return host_; }
  void set_current_seed(uint64_t seed) override { host_.set_current_seed(seed); }
  uint64_t current_seed() const override { return host_.current_seed(); }
  uint64_t seed() override { return host_.seed(); }
  void set_offset(uint64_t offset) override { host_.set_offset(offset); }
  uint64_t get_offset() const override { return host_.get_offset(); }
  void set_state(const c10::TensorImpl& state) override {
    host_.unsafeGetGeneratorImpl()->set_state(state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    return host_.unsafeGetGeneratorImpl()->get_state();
  }

 private:
  GeneratorImpl* clone_impl() const override { return new GeneratorImpl(host_.clone()); }

  at::Generator host_;
};

at::Generator& default_generator = *new at::Generator;

// Freed blocks are kept, since giving one back would make the host wait. They can be used again at
// once, because a copy has moved its bytes by the time that it returns.
class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator& instance() {
    static auto* const allocator = new PinnedAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t size) override {
    const std::scoped_lock lock(mutex_);
    void* address = nullptr;
    if (const auto cached = cached_.extract(size)) {
      address = cached.mapped();
    } else if (size > 0) {
      SOFTGPU_CALL(soft::cuMemHostAlloc(&address, size, 0));
      sizes_.emplace(reinterpret_cast<uintptr_t>(address), size);
    }
    return {address, address, [](void* freed) { instance().release(freed); }, c10::kCPU};
  }

  void copy_data(void* target, const void* source, size_t size) const override {
    default_copy_data(target, source, size);
  }

  bool owns(const void* data) {
    const auto address = reinterpret_cast<uintptr_t>(data);
    const std::scoped_lock lock(mutex_);
    const auto block = sizes_.lower_bound(address);
    return block != sizes_.end() && address - block->first < block->second;
  }

 private:
  void release(void* address) {
    const std::scoped_lock lock(mutex_);
    cached_.emplace(sizes_.at(reinterpret_cast<uintptr_t>(address)), address);
  }

  std::mutex mutex_;
  std::map<uintptr_t, size_t, std::greater<>> sizes_;
  std::multimap<size_t, void*> cached_;
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  at::Device getDeviceFromPtr(void*) const override { return kDevice; }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex) const override {
    return default_generator;
  }
  at::Generator getNewGenerator(c10::DeviceIndex) const override {
    return at::make_generator<GeneratorImpl>(at::detail::createCPUGenerator());
  }

  bool isPinnedPtr(const void* data) const override {
    return PinnedAllocator::instance().owns(data);
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &PinnedAllocator::instance(); }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t size) const override {
    resize_storage(storage, size);
  }
};

}  // namespace

void register_hooks() { at::RegisterPrivateUse1HooksInterface(new Hooks); }

void set_default_generator(at::Generator generator) { default_generator = std::move(generator); }

at::Generator host_generator(const std::optional<at::Generator>& generator) {
  const at::Generator& chosen = generator && generator->defined() ? *generator : default_generator;
  TORCH_CHECK(chosen.device().type() == kType, "Expected a 'soft' device type for generator but ",
              "found '", chosen.device().type(), "'");
  return chosen.get<GeneratorImpl>()->host();
}

}  // namespace fam::softgpu
