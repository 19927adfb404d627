// SPDX-License-Identifier: MIT
#include "pool/device/cuda/cuda.hpp"

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/size.hpp"
#include "pool/device/cuda/driver.hpp"

namespace fam::pool::device {
namespace cuda {
namespace {

using namespace std::chrono_literals;
using Current = PrimaryContext::Current;

// A wait spins for about as long as the shortest sleep takes. Then it sleeps for a small share of
// the time that it has waited, which bounds the latency that it adds.
constexpr std::chrono::nanoseconds kSpinTime = 100us;
constexpr std::chrono::nanoseconds kLongestSleep = 500us;
constexpr int kSleepDivisor = 32;

constexpr unsigned kHostFlags = kHostPortable | kHostDeviceMap;

Address address_of(const std::byte* pointer) { return reinterpret_cast<Address>(pointer); }
StreamHandle handle_of(Stream stream) { return reinterpret_cast<StreamHandle>(stream); }
EventHandle handle_of(Event event) { return reinterpret_cast<EventHandle>(event); }

void require(const Driver& driver, DeviceHandle device, Attribute attribute, const char* ability,
             const char* remedy = "use another GPU, or a newer driver") {
  int value = 0;
  driver.check(driver.cuDeviceGetAttribute(&value, attribute, device), "cuDeviceGetAttribute");
  if (value == 0) {
    base::fail(ENOTSUP, "GPU {} or its driver lacks {}; {}", device, ability, remedy);
  }
}

DeviceHandle find_device(const Driver& driver, int ordinal) {
  int count = 0;
  driver.check(driver.cuDeviceGetCount(&count), "cuDeviceGetCount");
  if (ordinal < 0 || ordinal >= count) {
    base::fail(ENODEV, "there is no GPU {}, since CUDA sees {}; check CUDA_VISIBLE_DEVICES",
               ordinal, count);
  }
  DeviceHandle device = 0;
  driver.check(driver.cuDeviceGet(&device, ordinal), "cuDeviceGet");
  require(driver, device, Attribute::kUnifiedAddressing, "unified addressing");
  require(driver, device, Attribute::kVirtualMemoryManagement, "virtual memory management");
  require(driver, device, Attribute::kCanMapHostMemory, "the mapping of host memory");
  return device;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, const std::string& library, std::chrono::milliseconds timeout)
      : driver_(library),
        device_(find_device(driver_, ordinal)),
        context_(driver_, device_),
        properties_{.location = {.id = device_}},
        timeout_(timeout) {
    call("cuMemGetAllocationGranularity", driver_.cuMemGetAllocationGranularity, &granularity_,
         &properties_, kGranularityMinimum);
  }

  Capacity capacity() override {
    Capacity capacity;
    call("cuMemGetInfo", driver_.cuMemGetInfo, &capacity.free, &capacity.total);
    return capacity;
  }

  uint64_t granularity() override { return granularity_; }

  std::span<std::byte> reserve(uint64_t size) override {
    Address address = 0;
    call(sized("cuMemAddressReserve", size), driver_.cuMemAddressReserve, &address, size,
         granularity_, 0, 0);
    return {reinterpret_cast<std::byte*>(address), size};
  }

  void unreserve(std::span<std::byte> range) noexcept override {
    give_back(driver_.cuMemAddressFree, address_of(range.data()), range.size());
  }

  // The mapping keeps the memory alive without its handle, so that unmap() frees it.
  void map(std::span<std::byte> granule) override {
    const Current current(context_);
    const Address address = address_of(granule.data());
    const size_t size = granule.size();
    const AccessDescriptor access{.location = properties_.location};
    MemoryHandle memory = 0;
    bool mapped = false;
    driver_.check(driver_.cuMemCreate(&memory, size, &properties_, 0), sized("cuMemCreate", size));
    try {
      driver_.check(driver_.cuMemMap(address, size, 0, memory, 0), "cuMemMap");
      mapped = true;
      driver_.check(driver_.cuMemSetAccess(address, size, &access, 1), "cuMemSetAccess");
      driver_.check(driver_.cuMemRelease(memory), "cuMemRelease");
    } catch (...) {
      if (mapped) {
        driver_.cuMemUnmap(address, size);
      }
      driver_.cuMemRelease(memory);
      throw;
    }
  }

  void unmap(std::span<std::byte> granule) noexcept override {
    give_back(driver_.cuMemUnmap, address_of(granule.data()), granule.size());
  }

  std::span<std::byte> allocate_pinned(uint64_t size) override {
    void* memory = nullptr;
    call(sized("cuMemHostAlloc", size), driver_.cuMemHostAlloc, &memory, size, kHostFlags);
    return {static_cast<std::byte*>(memory), size};
  }

  void free_pinned(std::span<std::byte> memory) noexcept override {
    give_back(driver_.cuMemFreeHost, memory.data());
  }

  void pin(std::span<std::byte> memory) override {
    const char* const remedy = "use only tiers of DDR";
    require(driver_, device_, Attribute::kHostRegisterSupported, "the registering of host memory",
            remedy);
    require(driver_, device_, Attribute::kCanUseHostPointerForRegisteredMemory,
            "access to registered memory at the host's address", remedy);
    call(sized("cuMemHostRegister", memory.size()), driver_.cuMemHostRegister, memory.data(),
         memory.size(), kHostFlags);
  }

  void unpin(std::span<std::byte> memory) noexcept override {
    give_back(driver_.cuMemHostUnregister, memory.data());
  }

  Stream create_stream() override {
    StreamHandle stream = nullptr;
    call("cuStreamCreate", driver_.cuStreamCreate, &stream, kStreamNonBlocking);
    return Stream{reinterpret_cast<uintptr_t>(stream)};
  }

  void destroy_stream(Stream stream) noexcept override {
    give_back(driver_.cuStreamDestroy, handle_of(stream));
  }

  void copy(Stream stream, std::byte* to, const std::byte* from, uint64_t size) override {
    if (size != 0) {
      call("cuMemcpyAsync", driver_.cuMemcpyAsync, address_of(to), address_of(from), size,
           handle_of(stream));
    }
  }

  void fill(Stream stream, std::span<std::byte> memory, std::byte value) override {
    if (!memory.empty()) {
      call("cuMemsetD8Async", driver_.cuMemsetD8Async, address_of(memory.data()),
           std::to_integer<unsigned char>(value), memory.size(), handle_of(stream));
    }
  }

  Event create_event(bool timed) override {
    EventHandle event = nullptr;
    call("cuEventCreate", driver_.cuEventCreate, &event, timed ? 0 : kEventDisableTiming);
    return Event{reinterpret_cast<uintptr_t>(event)};
  }

  void destroy_event(Event event) noexcept override {
    give_back(driver_.cuEventDestroy, handle_of(event));
  }

  void record(Event event, Stream stream) override {
    call("cuEventRecord", driver_.cuEventRecord, handle_of(event), handle_of(stream));
  }

  void wait(Stream stream, Event event) override {
    call("cuStreamWaitEvent", driver_.cuStreamWaitEvent, handle_of(stream), handle_of(event), 0);
  }

  std::optional<int64_t> elapsed(Event from, Event to) override {
    const Current current(context_);
    float ms = 0;
    if (!is_ready(driver_.cuEventElapsedTime(&ms, handle_of(from), handle_of(to)),
                  "cuEventElapsedTime")) {
      return std::nullopt;
    }
    return std::llround(double{ms} * 1e6);
  }

  // In both, the driver's own wait has no deadline, so it comes after the polling and returns at
  // once. cuda.h promises all that a wait implies only for that call.
  void synchronize(Event event) override {
    const Current current(context_);
    poll(event);
    driver_.check(driver_.cuEventSynchronize(handle_of(event)), "cuEventSynchronize");
  }

  void synchronize() override {
    const Current current(context_);
    poll_context();
    driver_.check(driver_.cuCtxSynchronize(), "cuCtxSynchronize");
  }

 private:
  static std::string sized(std::string_view name, uint64_t size) {
    return fmt::format("{} of {}", name, base::format_size(size));
  }

  template <typename... Parameters>
  void call(std::string_view name, Result (*function)(Parameters...),
            std::type_identity_t<Parameters>... arguments) {
    const Current current(context_);
    driver_.check(function(arguments...), name);
  }

  template <typename... Parameters>
  void give_back(Result (*function)(Parameters...),
                 std::type_identity_t<Parameters>... arguments) noexcept {
    try {
      const Current current(context_);
      function(arguments...);
    } catch (const std::exception&) {
      // Failures are ignored: the context is broken or the process is ending, and either way the
      // driver takes everything back with the context.
    }
  }

  [[nodiscard]] bool is_ready(Result result, std::string_view name) const {
    if (result == Result::kNotReady) {
      return false;
    }
    driver_.check(result, name);
    return true;
  }

  void poll(Event event) const {
    const base::Deadline deadline(timeout_);
    while (!is_ready(driver_.cuEventQuery(handle_of(event)), "cuEventQuery")) {
      if (deadline.passed()) {
        base::fail(ETIMEDOUT,
                   "the GPU has not finished its work in {} s; look for a kernel or a collective "
                   "that hangs",
                   std::chrono::duration<double>(timeout_).count());
      }
      if (const auto waited = timeout_ - deadline.left(); waited > kSpinTime) {
        std::this_thread::sleep_for(std::min(waited / kSleepDivisor, kLongestSleep));
      }
    }
  }

  // Where the driver cannot record an event for a whole context, there is nothing to poll.
  void poll_context() {
    if (driver_.cuCtxRecordEvent == nullptr) {
      return;
    }
    const Event event = create_event(false);
    try {
      if (driver_.cuCtxRecordEvent(context_.handle(), handle_of(event)) == Result::kSuccess) {
        poll(event);
      }
    } catch (...) {
      destroy_event(event);
      throw;
    }
    destroy_event(event);
  }

  const Driver driver_;
  const DeviceHandle device_;
  const PrimaryContext context_;
  const AllocationProperties properties_;
  const std::chrono::milliseconds timeout_;
  size_t granularity_ = 0;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Device> open_cuda(int ordinal, const std::string& driver,
                                  std::chrono::milliseconds timeout) {
  return std::make_unique<cuda::CudaDevice>(ordinal, driver, timeout);
}

}  // namespace fam::pool::device
