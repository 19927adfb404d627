// SPDX-License-Identifier: MIT
// A fresh software GPU for each test, and short ways to call its driver.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "device/soft/driver.hpp"
#include "device/soft/soft.hpp"

namespace fam::soft {

inline constexpr Schedule kSchedules[] = {Schedule::kLatest, Schedule::kEarliest,
                                          Schedule::kRandom};
inline constexpr StreamHandle kLegacy = nullptr;
inline constexpr Result kOk = Result::kSuccess;

using Bytes = std::span<std::byte>;

inline Address address_of(Bytes memory) { return reinterpret_cast<Address>(memory.data()); }
inline Access reads(Bytes memory) { return {memory.data(), memory.size(), false}; }
inline Access writes(Bytes memory) { return {memory.data(), memory.size(), true}; }
inline uintptr_t number_of(StreamHandle stream) { return reinterpret_cast<uintptr_t>(stream); }

std::string name_of(Schedule schedule);
bool all_are(Bytes memory, std::byte value);

// It holds the context. What its helpers make is given back at the end, and then there must be no
// finding that the test has not taken.
class SoftTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Whether there are findings, and each has these words. It clears them, as configure() does.
  testing::AssertionResult found(std::string_view words);
  // The same, for a call that must have given this result.
  testing::AssertionResult refused(Result result, Result expected, std::string_view words);
  void use(const Settings& settings);

  Bytes device(size_t size = 64);
  Bytes pinned(size_t size = 64);
  StreamHandle stream(unsigned flags = cuda::kStreamNonBlocking);
  EventHandle event(unsigned flags = 0);

  static void kernel(StreamHandle on, std::initializer_list<Access> accesses, int64_t duration = 10,
                     std::function<void()> body = {});
  static void copy(StreamHandle on, Bytes to, Bytes from);
  EventHandle record(StreamHandle on);
  void order(StreamHandle first, StreamHandle then);

  ContextHandle context_ = nullptr;

 private:
  Settings settings_;
  uint64_t handles_before_ = 0;
  std::vector<std::function<Result()>> undo_;
};

// Its tests run under each schedule.
class ScheduledTest : public SoftTest, public testing::WithParamInterface<Schedule> {
 protected:
  void SetUp() override {
    SoftTest::SetUp();
    use({.schedule = GetParam()});
  }
};

#define FAM_UNDER_EACH_SCHEDULE(Suite)                             \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(kSchedules), \
                           [](const auto& test) { return name_of(test.param); })

}  // namespace fam::soft
