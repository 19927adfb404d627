// SPDX-License-Identifier: MIT
// The product's CUDA code on the software GPU: what it asks of the driver, and how it fails.
#include "pool/device/cuda/cuda.hpp"

#include <set>

#include "base/support.hpp"
#include "device/conformance/conformance.hpp"
#include "device/softcuda/support.hpp"

namespace fam::pool::device {
namespace {

using cuda::Attribute;
using cuda::Result;
using namespace std::chrono_literals;
using test::fails;

std::unique_ptr<Device> open() { return open_cuda(0, soft::driver_path()); }

void expect_nothing_left() {
  const soft::Counts counts = soft::counts();
  EXPECT_EQ(soft::findings(), std::vector<std::string>{});
  EXPECT_EQ(counts.handles, 0);
  EXPECT_EQ(counts.device_bytes, 0);
  EXPECT_EQ(counts.pinned_bytes, 0);
  EXPECT_EQ(counts.context_references, 0);
}

std::vector<Subject> subjects() {
  std::vector<Subject> all;
  for (const soft::Schedule schedule : soft::kSchedules) {
    const auto open_afresh = [schedule] {
      soft::configure({.granularity = 2 << 20, .schedule = schedule, .seed = 1});
      return open();
    };
    all.push_back({soft::name_of(schedule), open_afresh, expect_nothing_left});
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Soft, Conformance, testing::ValuesIn(subjects()),
                         testing::PrintToStringParamName());

class Cuda : public testing::Test {
 protected:
  void SetUp() override { soft::configure({.schedule = soft::Schedule::kLatest}); }
  void TearDown() override { expect_nothing_left(); }

  static void fail(std::string_view call, Result result, uint64_t times = 1) {
    soft::fail_call(call, 0, static_cast<int>(result), times);
  }
  static cuda::ContextHandle current_context() {
    cuda::ContextHandle context = nullptr;
    EXPECT_EQ(soft::cuCtxGetCurrent(&context), Result::kSuccess);
    return context;
  }
};

TEST_F(Cuda, SaysThatThereIsNoDriver) {
  EXPECT_TRUE(fails(ENODEV, "libno\\x1bdriver.so", [] { open_cuda(0, "libno\033driver.so"); }));
}

TEST_F(Cuda, NamesTheSymbolThatALibraryLacks) {
  EXPECT_TRUE(fails(ENOTSUP, "'libm.so.6' lacks cuInit", [] { open_cuda(0, "libm.so.6"); }));
}

TEST_F(Cuda, SaysThatThereIsNoSuchGpu) {
  for (const int ordinal : {-1, 1}) {
    EXPECT_TRUE(fails(ENODEV, "CUDA sees 1", [&] { open_cuda(ordinal, soft::driver_path()); }));
  }
  fail("cuInit", soft::kNoDevice);
  EXPECT_TRUE(fails(ENODEV, "CUDA_ERROR_NO_DEVICE (100)", open));
}

TEST_F(Cuda, NamesTheAbilityThatAGpuLacks) {
  for (const auto& [attribute, words] :
       {std::pair(Attribute::kUnifiedAddressing, "unified addressing"),
        std::pair(Attribute::kVirtualMemoryManagement, "virtual memory management"),
        std::pair(Attribute::kCanMapHostMemory, "mapping of host memory")}) {
    SetUp();
    soft::deny_attribute(static_cast<int>(attribute));
    EXPECT_TRUE(fails(ENOTSUP, words, open));
  }
}

TEST_F(Cuda, RefusesOnlyPinningIfHostMemoryCannotBeRegistered) {
  alignas(4096) static std::byte page[4096];
  for (const Attribute attribute :
       {Attribute::kHostRegisterSupported, Attribute::kCanUseHostPointerForRegisteredMemory}) {
    SetUp();
    soft::deny_attribute(static_cast<int>(attribute));
    const auto device = open();
    device->free_pinned(device->allocate_pinned(4096));
    EXPECT_TRUE(fails(ENOTSUP, "register", [&] { device->pin(page); }));
  }
}

TEST_F(Cuda, NamesTheCallTheSizeAndTheResult) {
  soft::configure({.pinnable = 1 << 20});
  const auto device = open();
  EXPECT_TRUE(fails(ENOMEM, "cuMemHostAlloc of 2 MiB failed with CUDA_ERROR_OUT_OF_MEMORY (2)",
                    [&] { std::ignore = device->allocate_pinned(2 << 20); }));
  fail("cuStreamCreate", Result{12345});
  EXPECT_TRUE(fails(EIO, "cuStreamCreate failed with an unknown error (12345)",
                    [&] { std::ignore = device->create_stream(); }));
}

TEST_F(Cuda, PushesTheContextOnlyIfItIsNotCurrent) {
  const auto device = open();
  std::ignore = device->capacity();
  EXPECT_EQ(current_context(), nullptr);

  cuda::ContextHandle context = nullptr;
  ASSERT_EQ(soft::cuDevicePrimaryCtxRetain(&context, 0), Result::kSuccess);
  ASSERT_EQ(soft::cuCtxSetCurrent(context), Result::kSuccess);
  fail("cuCtxPushCurrent", soft::kUnknown);
  std::ignore = device->capacity();
  EXPECT_EQ(current_context(), context);
  ASSERT_EQ(soft::cuCtxSetCurrent(nullptr), Result::kSuccess);
  ASSERT_EQ(soft::cuDevicePrimaryCtxRelease_v2(0), Result::kSuccess);
}

TEST_F(Cuda, QueuesWorkWithoutBlockingTheHostOrTheDefaultStream) {
  const auto device = open();
  const std::span<std::byte> memory = device->allocate_pinned(64);
  const uint64_t waits = soft::counts().host_waits;
  const Stream stream = device->create_stream();
  const Event event = device->create_event(true);
  soft::launch(0, "long", {}, 1'000'000);
  device->fill(stream, memory, std::byte{1});
  device->record(event, stream);
  device->wait(Stream{}, event);
  EXPECT_EQ(device->elapsed(event, event), std::nullopt);
  EXPECT_EQ(soft::counts().now, 1'000'000);
  EXPECT_EQ(soft::counts().host_waits, waits);
  device->synchronize(event);
  EXPECT_EQ(soft::counts().host_waits, waits + 1);
  device->destroy_event(event);
  device->destroy_stream(stream);
  device->free_pinned(memory);
}

TEST_F(Cuda, GivesTimesInNanoseconds) {
  const auto device = open();
  const Event start = device->create_event(true);
  const Event end = device->create_event(true);
  device->record(start, Stream{});
  soft::launch(0, "kernel", {}, 1'234'567);
  device->record(end, Stream{});
  device->synchronize(end);
  EXPECT_EQ(device->elapsed(start, end), 1'234'567);
  device->destroy_event(start);
  device->destroy_event(end);
}

TEST_F(Cuda, StopsWaitingForAGpuThatHangs) {
  const auto device = open_cuda(0, soft::driver_path(), 20ms);
  const Event event = device->create_event(false);
  fail("cuEventQuery", Result::kNotReady, UINT64_MAX);
  EXPECT_TRUE(fails(ETIMEDOUT, "in 0.02 s", [&] { device->synchronize(event); }));
  EXPECT_TRUE(fails(ETIMEDOUT, "in 0.02 s", [&] { device->synchronize(); }));
  device->destroy_event(event);
}

TEST_F(Cuda, WaitsForTheContextEvenIfItCannotPoll) {
  const auto device = open();
  bool ran = false;
  soft::launch(0, "kernel", {}, 1, [&] { ran = true; });
  fail("cuCtxRecordEvent", soft::kNotSupported);
  device->synchronize();
  EXPECT_TRUE(ran);
}

// Uses every call of Device that can throw, and leaves in `undo` how to give back what it got.
void use_everything(Device& device, std::vector<std::function<void()>>& undo) {
  alignas(4096) static std::byte page[4096];
  std::ignore = device.capacity();
  const auto range = device.reserve(device.granularity());
  undo.emplace_back([&device, range] { device.unreserve(range); });
  device.map(range);
  undo.emplace_back([&device, range] { device.unmap(range); });
  const auto pinned = device.allocate_pinned(range.size());
  undo.emplace_back([&device, pinned] { device.free_pinned(pinned); });
  device.pin(page);
  undo.emplace_back([&device] { device.unpin(page); });
  const Stream stream = device.create_stream();
  undo.emplace_back([&device, stream] { device.destroy_stream(stream); });
  const Event event = device.create_event(true);
  undo.emplace_back([&device, event] { device.destroy_event(event); });
  device.fill(stream, range, std::byte{1});
  device.record(event, stream);
  device.wait(Stream{}, event);
  device.copy(Stream{}, pinned.data(), range.data(), range.size());
  device.synchronize(event);
  std::ignore = device.elapsed(event, event);
  device.synchronize();
}

// Whether a call of Device failed.
bool fails_at(std::string_view call, uint64_t nth) {
  soft::configure({.schedule = soft::Schedule::kEarliest});
  soft::fail_call(call, nth, static_cast<int>(soft::kUnknown));
  std::unique_ptr<Device> device;
  std::vector<std::function<void()>> undo;
  const bool failed = fails(call == "cuInit" ? ENODEV : EIO, call, [&] {
    device = open();
    use_everything(*device, undo);
  });
  EXPECT_EQ(soft::findings(), std::vector<std::string>{});
  soft::configure({});
  for (; !undo.empty(); undo.pop_back()) {
    undo.back()();
  }
  return failed;
}

TEST_F(Cuda, ReportsEachFailingCallAndLeaksNothing) {
  // If a call that gives something back fails, nothing can be done. The first two do no harm.
  const std::set<std::string_view> unreported = {
      "cuGetErrorName",   "cuCtxGetCurrent", "cuCtxPopCurrent", "cuDevicePrimaryCtxRelease",
      "cuMemAddressFree", "cuMemUnmap",      "cuMemFreeHost",   "cuMemHostUnregister",
      "cuStreamDestroy",  "cuEventDestroy"};
#define FAM_NAME(name, suffix, parameters) #name,
  for (const std::string_view call : {FAM_CUDA_CALLS(FAM_NAME)}) {
    uint64_t nth = 0;
    for (bool failed = !unreported.contains(call); failed; nth += failed ? 1 : 0) {
      SCOPED_TRACE(std::string(call) + " number " + std::to_string(nth));
      failed = fails_at(call, nth);
      expect_nothing_left();
      EXPECT_EQ(current_context(), nullptr);
    }
    EXPECT_EQ(nth == 0, unreported.contains(call)) << call;
  }
  EXPECT_FALSE(fails_at("cuCtxGetCurrent", 0));
}

}  // namespace
}  // namespace fam::pool::device
