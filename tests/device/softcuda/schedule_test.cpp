// SPDX-License-Identifier: MIT
// When work runs, what memory holds meanwhile, and how much virtual time passes.
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <thread>

#include "device/softcuda/support.hpp"

namespace fam::soft {
namespace {

using Scheduling = SoftTest;
using AnySchedule = ScheduledTest;
FAM_UNDER_EACH_SCHEDULE(AnySchedule);

// A byte takes a nanosecond, and a copy five more.
class VirtualTime : public ScheduledTest {
 protected:
  void SetUp() override {
    ScheduledTest::SetUp();
    use({.schedule = GetParam(), .bandwidth = 1e9, .copy_latency = 5});
  }
};
FAM_UNDER_EACH_SCHEDULE(VirtualTime);

uint64_t resident_bytes() {
  uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

TEST_F(Scheduling, LatestRunsOnlyWhatTheHostWaitsForAndEarliestAllAtOnce) {
  const StreamHandle a = stream();
  const StreamHandle b = stream();
  std::string ran;
  kernel(a, {}, 1, [&] { ran += '1'; });
  order(a, b);
  kernel(a, {}, 1, [&] { ran += '3'; });
  kernel(b, {}, 1, [&] { ran += '2'; });
  EXPECT_EQ(cuStreamQuery(b), Result::kNotReady);
  EXPECT_EQ(ran, "");
  ASSERT_EQ(cuStreamSynchronize(b), kOk);
  EXPECT_EQ(ran, "12");
  use({.schedule = Schedule::kEarliest});
  kernel(b, {}, 1, [&] { ran += '4'; });
  EXPECT_EQ(ran, "1234");
}

TEST_F(Scheduling, TheSeedAloneDecidesTheRandomOrder) {
  const auto run = [&](uint64_t seed) {
    use({.seed = seed});
    const StreamHandle both[] = {stream(), stream()};
    std::string ran;
    for (char i = 0; i < 20; ++i) {
      kernel(both[i % 2], {}, 1, [&ran, i] { ran += static_cast<char>('a' + i); });
    }
    EXPECT_EQ(cuCtxSynchronize(), kOk);
    return ran;
  };
  std::set<std::string> orders;
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const std::string first = run(seed);
    EXPECT_EQ(run(seed), first);
    orders.insert(first);
  }
  EXPECT_GE(orders.size(), 8);
}

TEST_F(Scheduling, FreshAndFreedMemoryHoldsPoison) {
  for (const size_t size : {size_t{100}, size_t{9} << 20 | 1}) {
    void* address = nullptr;
    ASSERT_EQ(cuMemHostAlloc(&address, size, 0), kOk);
    const Bytes memory(static_cast<std::byte*>(address), size);
    for (int round = 0; round < 2; ++round) {
      for (const Bytes part : {memory.first(50), memory.last(50)}) {
        EXPECT_TRUE(all_are(part, kPoison));
        std::ranges::fill(part, std::byte{0});
      }
      ASSERT_TRUE(round == 1 || cuMemFreeHost(address) == kOk);
    }
  }
}

TEST_F(Scheduling, ACopyPoisonsItsTargetFromWhenItCouldStart) {
  const StreamHandle a = stream();
  const StreamHandle b = stream();
  const Bytes from = pinned();
  const Bytes to = device();
  std::ranges::fill(from, std::byte{1});
  std::ranges::fill(to, std::byte{2});
  kernel(a, {reads(to)});
  order(a, b);
  copy(b, to, from);
  EXPECT_TRUE(all_are(to, std::byte{2}));
  ASSERT_EQ(cuStreamSynchronize(a), kOk);
  EXPECT_TRUE(all_are(to, kPoison));
  ASSERT_EQ(cuStreamSynchronize(b), kOk);
  EXPECT_TRUE(all_are(to, std::byte{1}));
}

TEST_F(Scheduling, HollowMemoryTakesNoRam) {
  constexpr uint64_t kDevice = 80'000'000'000;
  constexpr uint64_t kPinned = 90'000'000'000;
  use({.memory = kDevice, .pinnable = kPinned, .hollow = true});
  const uint64_t before = resident_bytes();
  const Bytes near = device(kDevice);
  const Bytes far = pinned(kPinned);
  copy(kLegacy, near, far.first(kDevice));
  ASSERT_EQ(cuMemsetD8Async(address_of(far), 0, kPinned, kLegacy), kOk);
  ASSERT_EQ(cuCtxSynchronize(), kOk);
  EXPECT_EQ(counts().bytes_in, kDevice);
  EXPECT_LT(resident_bytes(), before + (64 << 20));
  kernel(stream(), {writes(near)});
  kernel(stream(), {reads(near)});
  EXPECT_TRUE(found("race: "));
}

TEST_P(AnySchedule, PollingBetweenLaunchesSucceedsInTheEnd) {
  const StreamHandle other = stream();
  kernel(kLegacy, {});
  const EventHandle done = record(kLegacy);
  int polls = 0;
  while (cuEventQuery(done) != kOk) {
    ASSERT_LT(++polls, 2000);
    kernel(other, {});
  }
  EXPECT_EQ(counts().host_waits, 0);
}

TEST_P(AnySchedule, CopiesWithPageableMemoryOrWithinTheHostBlock) {
  const Bytes memory = device();
  const Bytes first = pinned();
  const Bytes second = pinned();
  std::vector pageable(64, std::byte{1});
  const uint64_t waits = counts().host_waits;
  copy(kLegacy, memory, pageable);
  std::ranges::fill(pageable, std::byte{2});
  copy(kLegacy, pageable, memory);
  EXPECT_TRUE(all_are(pageable, std::byte{1}));
  copy(kLegacy, first, memory);
  copy(kLegacy, second, first);
  EXPECT_TRUE(all_are(second, std::byte{1}));
  EXPECT_EQ(counts().host_waits, waits + 3);
}

TEST_P(AnySchedule, ABodyMayCallTheDriver) {
  const Bytes memory = device();
  const Bytes out = pinned();
  launch_now(0, "outer", std::array{writes(memory)}, 1, [&] {
    copy(kLegacy, out, memory);
    std::ranges::fill(memory, std::byte{3});
    EXPECT_EQ(cuStreamSynchronize(kLegacy), kOk);
  });
  EXPECT_TRUE(all_are(out, std::byte{3}));
}

TEST_P(AnySchedule, ThreadsMayCallAtOnce) {
  constexpr int kRounds = 200;
  std::jthread threads[4];
  for (std::jthread& thread : threads) {
    thread = std::jthread([this, on = stream(), memory = device(1), out = pinned(1)] {
      ASSERT_EQ(cuCtxSetCurrent(context_), kOk);
      ASSERT_EQ(cuMemsetD8Async(address_of(memory), 0, 1, on), kOk);
      for (int round = 1; round <= kRounds; ++round) {
        kernel(on, {reads(memory), writes(memory)}, 1,
               [memory] { ++reinterpret_cast<uint8_t&>(memory[0]); });
        copy(on, out, memory);
        if (round % 20 == 0) {
          ASSERT_EQ(cuStreamSynchronize(on), kOk);
          EXPECT_EQ(std::to_integer<int>(out[0]), round);
        }
      }
    });
  }
}

TEST_P(VirtualTime, StreamsOverlapUnlessTheyWait) {
  const StreamHandle a = stream();
  const StreamHandle b = stream();
  const EventHandle start = record(b);
  kernel(a, {}, 300);
  kernel(b, {}, 200);
  EXPECT_EQ(counts().now, 300);
  order(a, b);
  kernel(b, {}, 50);
  const EventHandle end = record(b);
  EXPECT_EQ(counts().now, 350);
  float ms = 0;
  ASSERT_EQ(cuEventSynchronize(end), kOk);
  ASSERT_EQ(cuEventElapsedTime(&ms, start, end), kOk);
  EXPECT_FLOAT_EQ(ms, 350e-6F);
}

TEST_P(VirtualTime, EachDirectionOfTheLinkCarriesOneCopy) {
  copy(stream(), device(95), pinned(95));
  copy(stream(), pinned(45), device(45));
  EXPECT_EQ(counts().now, 100);
  copy(stream(), device(195), pinned(195));
  EXPECT_EQ(counts().now, 300);
  copy(stream(), device(100000), device(100000));
  EXPECT_EQ(counts().now, 300);
  EXPECT_EQ(counts().bytes_in, 290);
  EXPECT_EQ(counts().bytes_out, 45);
}

TEST_P(VirtualTime, ACopyThatWaitsDoesNotHoldTheLink) {
  const StreamHandle late = stream();
  kernel(late, {}, 150);
  copy(late, device(95), pinned(95));
  copy(stream(), device(95), pinned(95));
  EXPECT_EQ(counts().now, 250);
  copy(stream(), device(95), pinned(95));
  EXPECT_EQ(counts().now, 350);
}

TEST_P(VirtualTime, AKernelPaysForTheHostMemoryThatItUses) {
  kernel(kLegacy, {reads(pinned(70)), writes(device(1000)), writes(pinned(20))}, 10);
  EXPECT_EQ(counts().now, 100);
  EXPECT_EQ(counts().kernel_host_bytes, 90);
}

TEST_P(VirtualTime, NoWorkStartsBeforeTheHostsLastWaitEnded) {
  const StreamHandle a = stream();
  kernel(a, {}, 100);
  const EventHandle half = record(a);
  kernel(a, {}, 100);
  ASSERT_EQ(cuEventSynchronize(half), kOk);
  kernel(stream(), {}, 150);
  EXPECT_EQ(counts().now, 250);
}

}  // namespace
}  // namespace fam::soft
