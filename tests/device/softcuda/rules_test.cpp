// SPDX-License-Identifier: MIT
// Each breach of cuda.h's rules is refused with CUDA's result, and is a finding.
#include <sys/mman.h>

#include <thread>

#include "device/softcuda/support.hpp"

namespace fam::soft {
namespace {

constexpr Result kBadValue = Result::kInvalidValue;
constexpr size_t kGranule = 64 << 10;
constexpr AllocationProperties kProperties;
constexpr AccessDescriptor kAccess;

using Rules = SoftTest;

// It has reserved four granules, of which the first two are mapped, each by itself.
class VirtualMemory : public SoftTest {
 protected:
  void SetUp() override {
    SoftTest::SetUp();
    use({.granularity = kGranule, .schedule = Schedule::kLatest});
    ASSERT_EQ(cuMemAddressReserve(&start_, 4 * kGranule, 0, 0, 0), kOk);
    map(0, 1);
    map(1, 1);
    ASSERT_EQ(cuMemSetAccess(start_, 2 * kGranule, &kAccess, 1), kOk);
  }

  void TearDown() override {
    EXPECT_EQ(cuCtxSynchronize(), kOk);
    EXPECT_EQ(cuMemUnmap(at(0), kGranule), kOk);
    EXPECT_EQ(cuMemUnmap(at(1), kGranule), kOk);
    EXPECT_EQ(cuMemAddressFree(start_, 4 * kGranule), kOk);
    SoftTest::TearDown();
  }

  [[nodiscard]] Address at(size_t granule) const { return start_ + granule * kGranule; }

  void map(size_t granule, size_t count) const {
    MemoryHandle memory = 0;
    ASSERT_EQ(cuMemCreate(&memory, count * kGranule, &kProperties, 0), kOk);
    ASSERT_EQ(cuMemMap(at(granule), count * kGranule, 0, memory, 0), kOk);
    ASSERT_EQ(cuMemRelease(memory), kOk);
  }

  Address start_ = 0;
};

TEST_F(Rules, AThreadNeedsACurrentContext) {
  std::thread([&] {
    EXPECT_TRUE(refused(cuCtxSynchronize(), kInvalidContext, "no current context"));
    EXPECT_TRUE(refused(cuCtxPopCurrent_v2(nullptr), kInvalidContext, "no current context"));
    EXPECT_TRUE(refused(cuCtxPushCurrent_v2(nullptr), kInvalidContext, "not valid"));
    ASSERT_EQ(cuCtxPushCurrent_v2(context_), kOk);
    EXPECT_EQ(cuCtxSynchronize(), kOk);
  }).join();
}

TEST_F(Rules, AReleasedContextIsGone) {
  ASSERT_EQ(cuDevicePrimaryCtxRelease_v2(0), kOk);
  EXPECT_TRUE(refused(cuCtxSynchronize(), kInvalidContext, "was released"));
  EXPECT_TRUE(refused(cuDevicePrimaryCtxRelease_v2(0), kInvalidContext, "not valid"));
  EXPECT_TRUE(refused(cuDevicePrimaryCtxRetain(&context_, 1), kInvalidDevice, "no such device"));
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&context_, 0), kOk);
}

TEST_F(Rules, DestroyedHandlesAreNotValid) {
  StreamHandle old_stream = nullptr;
  EventHandle old_event = nullptr;
  ASSERT_EQ(cuStreamCreate(&old_stream, 0), kOk);
  ASSERT_EQ(cuEventCreate(&old_event, 0), kOk);
  ASSERT_EQ(cuStreamDestroy_v2(old_stream), kOk);
  ASSERT_EQ(cuEventDestroy_v2(old_event), kOk);
  EXPECT_TRUE(refused(cuStreamDestroy_v2(old_stream), kInvalidHandle, "stream does not exist"));
  EXPECT_TRUE(refused(cuEventRecord(event(), old_stream), kInvalidHandle, "stream does not"));
  EXPECT_TRUE(refused(cuEventDestroy_v2(old_event), kInvalidHandle, "event does not exist"));
  EXPECT_TRUE(refused(cuStreamWaitEvent(stream(), old_event, 0), kInvalidHandle, "event does"));
  EXPECT_TRUE(refused(cuStreamDestroy_v2(kLegacy), kInvalidHandle, "default stream"));
  kernel(old_stream, {});
  EXPECT_TRUE(found("launch: the stream does not exist"));
}

TEST_F(Rules, FlagsMustBeKnownAndPointersNotNull) {
  StreamHandle new_stream = nullptr;
  EventHandle new_event = nullptr;
  void* memory = nullptr;
  EXPECT_TRUE(refused(cuInit(1), kBadValue, "flags"));
  EXPECT_TRUE(refused(cuStreamCreate(&new_stream, 2), kBadValue, "flags"));
  EXPECT_TRUE(refused(cuEventCreate(&new_event, 8), kBadValue, "flags"));
  EXPECT_TRUE(refused(cuMemHostAlloc(&memory, 1, 4), kBadValue, "flags"));
  EXPECT_TRUE(refused(cuStreamWaitEvent(kLegacy, event(), 1), kBadValue, "flags"));
  EXPECT_TRUE(refused(cuMemAlloc_v2(nullptr, 1), kBadValue, "null"));
}

TEST_F(Rules, OnlyTimedEventsThatHaveHappenedHaveTimes) {
  const EventHandle start = record(kLegacy);
  const EventHandle untimed = event(cuda::kEventDisableTiming);
  float ms = -1;
  ASSERT_EQ(cuEventRecord(untimed, kLegacy), kOk);
  EXPECT_TRUE(refused(cuEventElapsedTime(&ms, start, untimed), kInvalidHandle, "without timing"));
  EXPECT_TRUE(refused(cuEventElapsedTime(&ms, event(), start), kInvalidHandle, "never recorded"));
  kernel(kLegacy, {});
  EXPECT_EQ(cuEventElapsedTime(&ms, start, record(kLegacy)), Result::kNotReady);
  EXPECT_EQ(cuEventElapsedTime(&ms, record(kLegacy), start), Result::kNotReady);
  EXPECT_EQ(ms, -1);
}

TEST_F(Rules, WorkStaysWithinOneAllocation) {
  const Bytes memory = device(64);
  const Address other = address_of(pinned(128));
  const Address start = address_of(memory);
  std::byte pageable[8];
  EXPECT_TRUE(refused(cuMemcpyAsync(start, other, 65, kLegacy), kBadValue, "cross the bounds"));
  EXPECT_TRUE(refused(cuMemcpyAsync(start, other - 1, 2, kLegacy), kBadValue, "cross the bounds"));
  EXPECT_TRUE(refused(cuMemcpyAsync(start, start + 7, 8, kLegacy), kBadValue, "overlap"));
  EXPECT_TRUE(refused(cuMemcpyAsync(start, 0, 8, kLegacy), kBadValue, "not there"));
  EXPECT_TRUE(refused(cuMemsetD8Async(address_of(pageable), 0, 8, kLegacy), kBadValue, "neither"));
  kernel(kLegacy, {{memory.data() + 1, 64}});
  EXPECT_TRUE(found("bad access by 'kernel': the 64 bytes"));
  kernel(kLegacy, {reads(pageable)});
  EXPECT_TRUE(found("neither the device's nor pinned"));
}

TEST_F(Rules, MemoryIsFreedOnceAndNotUsedAfterwards) {
  Address address = 0;
  ASSERT_EQ(cuMemAlloc_v2(&address, 64), kOk);
  auto* const pointer = reinterpret_cast<std::byte*>(address);
  EXPECT_TRUE(refused(cuMemFree_v2(address + 1), kBadValue, "not the start"));
  EXPECT_TRUE(refused(cuMemFreeHost(pointer), kBadValue, "of this kind"));
  ASSERT_EQ(cuMemFree_v2(address), kOk);
  EXPECT_TRUE(refused(cuMemFree_v2(address), kBadValue, "live allocation"));
  EXPECT_TRUE(refused(cuMemsetD8Async(address, 0, 1, kLegacy), kBadValue, "were freed"));
  kernel(kLegacy, {{pointer, 1}});
  EXPECT_TRUE(found("were freed"));
  EXPECT_TRUE(refused(cuMemAlloc_v2(&address, 0), kBadValue, "size is 0"));
}

TEST_F(Rules, RunningOutOfMemoryIsNoFinding) {
  use({.memory = 1000, .pinnable = 500});
  Address address = 0;
  void* pointer = nullptr;
  size_t free = 0;
  size_t total = 0;
  device(600);
  pinned(500);
  EXPECT_EQ(cuMemAlloc_v2(&address, 401), Result::kOutOfMemory);
  EXPECT_EQ(cuMemAlloc_v2(&address, SIZE_MAX), Result::kOutOfMemory);
  EXPECT_EQ(cuMemHostAlloc(&pointer, 1, 0), Result::kOutOfMemory);
  EXPECT_EQ(cuMemHostRegister_v2(&free, 1, 0), Result::kOutOfMemory);
  ASSERT_EQ(cuMemGetInfo_v2(&free, &total), kOk);
  EXPECT_EQ(free, 400);
  EXPECT_EQ(total, 1000);
  ASSERT_EQ(cuMemAlloc_v2(&address, 400), kOk);
  ASSERT_EQ(cuMemFree_v2(address), kOk);
  EXPECT_EQ(counts().device_bytes, 600);
  EXPECT_EQ(counts().peak_device_bytes, 1000);
  EXPECT_EQ(counts().pinned_bytes, 500);
}

TEST_F(Rules, HostMemoryIsRegisteredOnce) {
  void* const pages = mmap(nullptr, 8192, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const Bytes memory(static_cast<std::byte*>(pages), 8192);
  ASSERT_EQ(cuMemHostRegister_v2(pages, 8192, 0), kOk);
  EXPECT_TRUE(refused(cuMemHostRegister_v2(&memory[4096], 4096, 0), kAlreadyRegistered, "already"));
  EXPECT_TRUE(refused(cuMemHostRegister_v2(pinned().data(), 64, 0), kBadValue, "driver's own"));
  EXPECT_TRUE(refused(cuMemHostUnregister(&memory[4096]), kNotRegistered, "not the start"));
  kernel(kLegacy, {reads(memory)});
  EXPECT_TRUE(refused(cuMemHostUnregister(pages), kOk, "in use: "));
  kernel(kLegacy, {reads(memory)});
  EXPECT_TRUE(found("nor pinned"));
  munmap(pages, 8192);
  EXPECT_TRUE(refused(cuMemHostRegister_v2(pages, 8192, 0), kBadValue, "not mapped"));
}

TEST_F(Rules, ChosenCallsFailAndDoNothing) {
  const auto query = [] { return cuStreamQuery(kLegacy); };
  Address address = 0;
  fail_call("cuStreamQuery", 1, static_cast<int>(kUnknown), 2);
  fail_call("cuMemAlloc", 0, static_cast<int>(Result::kOutOfMemory));
  EXPECT_EQ(cuMemAlloc_v2(&address, 64), Result::kOutOfMemory);
  EXPECT_EQ(counts().device_bytes, 0);
  for (const Result expected : {kOk, kUnknown, kUnknown, kOk}) {
    EXPECT_EQ(query(), expected);
  }
  fail_call("", 1, static_cast<int>(kLaunchFailed));
  EXPECT_EQ(query(), kOk);
  EXPECT_EQ(cuCtxSynchronize(), kLaunchFailed);
  EXPECT_EQ(counts().calls, 10);
}

TEST_F(Rules, ABodyThatThrowsIsAFindingUnlessItsCallerWaits) {
  const auto body = [] { throw std::runtime_error("oops"); };
  EXPECT_THROW(launch_now(0, "now", {}, 1, body), std::runtime_error);
  kernel(kLegacy, {}, 1, body);
  EXPECT_TRUE(refused(cuCtxSynchronize(), kOk, "threw: oops"));
}

TEST_F(VirtualMemory, SizesAndAddressesAreWholeGranules) {
  Address address = 0;
  MemoryHandle memory = 0;
  EXPECT_EQ(start_ % kGranule, 0);
  EXPECT_TRUE(refused(cuMemAddressReserve(&address, 4096, 0, 0, 0), kBadValue, "granularity"));
  EXPECT_TRUE(refused(cuMemAddressReserve(&address, kGranule, 3, 0, 0), kBadValue, "power of two"));
  EXPECT_TRUE(refused(cuMemCreate(&memory, 4096, &kProperties, 0), kBadValue, "granularity"));
  const AllocationProperties zeros{.type = 0};
  EXPECT_TRUE(refused(cuMemCreate(&memory, kGranule, &zeros, 0), kBadValue, "type"));
  ASSERT_EQ(cuMemCreate(&memory, kGranule, &kProperties, 0), kOk);
  EXPECT_TRUE(refused(cuMemMap(at(2) + 4096, kGranule, 0, memory, 0), kBadValue, "granularity"));
  EXPECT_TRUE(refused(cuMemMap(at(2), 2 * kGranule, 0, memory, 0), kBadValue, "was created"));
  EXPECT_TRUE(refused(cuMemMap(at(2), kGranule, kGranule, memory, 0), kBadValue, "offset"));
  EXPECT_TRUE(refused(cuMemMap(at(1), kGranule, 0, memory, 0), kBadValue, "mapped already"));
  EXPECT_TRUE(refused(cuMemMap(kGranule, kGranule, 0, memory, 0), kBadValue, "reservation"));
  ASSERT_EQ(cuMemRelease(memory), kOk);
  EXPECT_TRUE(refused(cuMemRelease(memory), kBadValue, "not valid"));
  EXPECT_TRUE(refused(cuMemMap(at(2), kGranule, 0, memory, 0), kBadValue, "not valid"));
}

TEST_F(VirtualMemory, AMappingGoesAsAWhole) {
  map(2, 2);
  EXPECT_TRUE(refused(cuMemUnmap(at(2), kGranule), kBadValue, "whole mapping"));
  EXPECT_TRUE(refused(cuMemSetAccess(at(1), 2 * kGranule, &kAccess, 1), kBadValue, "whole"));
  EXPECT_TRUE(refused(cuMemAddressFree(start_, 4 * kGranule), kBadValue, "still mapped"));
  EXPECT_TRUE(refused(cuMemAddressFree(start_, kGranule), kBadValue, "was reserved"));
  EXPECT_EQ(counts().device_bytes, 4 * kGranule);
  ASSERT_EQ(cuMemUnmap(at(2), 2 * kGranule), kOk);
  EXPECT_EQ(counts().device_bytes, 2 * kGranule);
}

TEST_F(VirtualMemory, WorkNeedsMappedGranulesWithAccess) {
  const auto fill = [&] { return cuMemsetD8Async(at(1) - 1, 0, kGranule + 2, kLegacy); };
  EXPECT_TRUE(refused(fill(), kBadValue, "not all mapped"));
  map(2, 1);
  EXPECT_TRUE(refused(fill(), kBadValue, "with access granted"));
  ASSERT_EQ(cuMemSetAccess(at(2), kGranule, &kAccess, 1), kOk);
  EXPECT_EQ(fill(), kOk);
  EXPECT_TRUE(refused(cuMemUnmap(at(2), kGranule), kOk, "in use: "));
  EXPECT_TRUE(refused(fill(), kBadValue, "not all mapped"));
}

}  // namespace
}  // namespace fam::soft
