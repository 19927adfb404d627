// SPDX-License-Identifier: MIT
#include "device/softcuda/support.hpp"

#include <algorithm>

namespace fam::soft {

std::string name_of(Schedule schedule) {
  if (schedule == Schedule::kRandom) {
    return "Random";
  }
  return schedule == Schedule::kLatest ? "Latest" : "Earliest";
}

bool all_are(Bytes memory, std::byte value) {
  return std::ranges::count(memory, value) == std::ssize(memory);
}

void SoftTest::SetUp() {
  use({.schedule = Schedule::kLatest});
  handles_before_ = counts().handles;
  ASSERT_EQ(cuInit(0), kOk);
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&context_, 0), kOk);
  ASSERT_EQ(cuCtxSetCurrent(context_), kOk);
}

void SoftTest::TearDown() {
  EXPECT_EQ(cuCtxSynchronize(), kOk);
  for (; !undo_.empty(); undo_.pop_back()) {
    EXPECT_EQ(undo_.back()(), kOk);
  }
  EXPECT_EQ(cuCtxSetCurrent(nullptr), kOk);
  EXPECT_EQ(cuDevicePrimaryCtxRelease_v2(0), kOk);
  EXPECT_EQ(findings(), std::vector<std::string>{});
  EXPECT_EQ(counts().handles, handles_before_);
}

void SoftTest::use(const Settings& settings) { configure(settings_ = settings); }

testing::AssertionResult SoftTest::found(std::string_view words) {
  const std::vector<std::string> all = findings();
  configure(settings_);
  const auto matches = [&](const std::string& one) { return one.find(words) != one.npos; };
  return testing::AssertionResult(!all.empty() && std::ranges::all_of(all, matches))
         << "the findings are " << testing::PrintToString(all);
}

testing::AssertionResult SoftTest::refused(Result result, Result expected, std::string_view words) {
  if (result != expected) {
    return testing::AssertionFailure() << "the result is " << static_cast<int>(result);
  }
  return found(words);
}

Bytes SoftTest::device(size_t size) {
  Address address = 0;
  EXPECT_EQ(cuMemAlloc_v2(&address, size), kOk);
  undo_.emplace_back([address] { return cuMemFree_v2(address); });
  return {reinterpret_cast<std::byte*>(address), size};
}

Bytes SoftTest::pinned(size_t size) {
  void* address = nullptr;
  EXPECT_EQ(cuMemHostAlloc(&address, size, 0), kOk);
  undo_.emplace_back([address] { return cuMemFreeHost(address); });
  return {static_cast<std::byte*>(address), size};
}

StreamHandle SoftTest::stream(unsigned flags) {
  StreamHandle created = nullptr;
  EXPECT_EQ(cuStreamCreate(&created, flags), kOk);
  undo_.emplace_back([created] { return cuStreamDestroy_v2(created); });
  return created;
}

EventHandle SoftTest::event(unsigned flags) {
  EventHandle created = nullptr;
  EXPECT_EQ(cuEventCreate(&created, flags), kOk);
  undo_.emplace_back([created] { return cuEventDestroy_v2(created); });
  return created;
}

void SoftTest::kernel(StreamHandle on, std::initializer_list<Access> accesses, int64_t duration,
                      std::function<void()> body) {
  launch(number_of(on), "kernel", accesses, duration, std::move(body));
}

void SoftTest::copy(StreamHandle on, Bytes to, Bytes from) {
  EXPECT_EQ(cuMemcpyAsync(address_of(to), address_of(from), to.size(), on), kOk);
}

EventHandle SoftTest::record(StreamHandle on) {
  const EventHandle recorded = event();
  EXPECT_EQ(cuEventRecord(recorded, on), kOk);
  return recorded;
}

void SoftTest::order(StreamHandle first, StreamHandle then) {
  EXPECT_EQ(cuStreamWaitEvent(then, record(first), 0), kOk);
}

}  // namespace fam::soft
