// SPDX-License-Identifier: MIT
// Each kind of race is found under every schedule, and its ordered twin is not.
#include <algorithm>

#include "device/softcuda/support.hpp"

namespace fam::soft {
namespace {

class Races : public ScheduledTest {
 protected:
  void SetUp() override {
    ScheduledTest::SetUp();
    a_ = stream();
    b_ = stream();
    x_ = device();
    y_ = device();
    host_ = pinned();
  }

  // Leaves a torn copy of x_ in host_. All later work on a_ is ordered after it.
  void tear() {
    copy(b_, host_, x_);
    kernel(a_, {writes(x_)});
    order(b_, a_);
    EXPECT_TRUE(findings().empty());
  }

  StreamHandle a_ = nullptr;
  StreamHandle b_ = nullptr;
  Bytes x_;
  Bytes y_;
  Bytes host_;
};

FAM_UNDER_EACH_SCHEDULE(Races);

TEST_P(Races, EachUnorderedPairWithAWriteIsOne) {
  struct Use {
    const char* name;
    bool writes;
    std::function<void(StreamHandle)> queue;
  };
  const Bytes source = pinned();
  const Use uses[] = {
      {"kernel reads", false, [&](StreamHandle on) { kernel(on, {reads(x_)}); }},
      {"kernel writes", true, [&](StreamHandle on) { kernel(on, {writes(x_)}); }},
      {"copy reads", false, [&](StreamHandle on) { copy(on, pinned(), x_); }},
      {"copy writes", true, [&](StreamHandle on) { copy(on, x_, source); }},
      {"fill", true, [&](StreamHandle on) { cuMemsetD8Async(address_of(x_), 0, 1, on); }},
  };
  const auto only_tears = [&](const Use& one, const Use& other) {
    return &one == &uses[1] && &other == &uses[2];
  };
  for (const Use& first : uses) {
    for (const Use& second : uses) {
      SCOPED_TRACE(std::string(first.name) + ", then " + second.name);
      first.queue(a_);
      order(a_, b_);
      second.queue(b_);
      ASSERT_EQ(cuCtxSynchronize(), kOk);
      EXPECT_TRUE(findings().empty());
      first.queue(a_);
      second.queue(b_);
      const bool races = (first.writes || second.writes) && !only_tears(first, second) &&
                         !only_tears(second, first);
      EXPECT_EQ(findings().empty(), !races);
      EXPECT_EQ(static_cast<bool>(found("race: ")), races);
    }
  }
}

TEST_P(Races, OneSharedByteIsEnough) {
  kernel(a_, {writes(x_.first(32))});
  kernel(b_, {writes(x_.subspan(32))});
  EXPECT_TRUE(findings().empty());
  launch(number_of(b_), "thief", std::array{reads(x_.subspan(31, 2))}, 1);
  EXPECT_TRUE(found("'thief' on stream " + std::to_string(number_of(b_)) + " reads 2 bytes"));
}

TEST_P(Races, AWriterMustFollowEveryReader) {
  const StreamHandle writer = stream();
  kernel(a_, {reads(x_)});
  kernel(b_, {reads(x_)});
  order(b_, writer);
  kernel(writer, {writes(x_)});
  EXPECT_TRUE(found("on stream " + std::to_string(number_of(a_)) + ", which reads"));
}

TEST_P(Races, AKernelDoesNotRaceWithItself) {
  kernel(a_, {writes(x_), reads(x_), writes(x_.first(8))});
  EXPECT_TRUE(findings().empty());
}

TEST_P(Races, AnEventCoversOnlyWhatWasQueuedBeforeIt) {
  const EventHandle early = record(a_);
  kernel(a_, {writes(x_)});
  ASSERT_EQ(cuStreamWaitEvent(b_, early, 0), kOk);
  ASSERT_EQ(cuEventRecord(early, a_), kOk);
  kernel(b_, {reads(x_)});
  EXPECT_TRUE(found("race: "));
}

TEST_P(Races, WhatTheHostHasSeenEndPrecedesAllLaterWork) {
  const auto poll = [](const std::function<Result()>& query) {
    Result result = Result::kNotReady;
    for (int i = 0; i < 100 && result == Result::kNotReady; ++i) {
      result = query();
    }
    return result;
  };
  float ms = 0;
  const std::function<Result(EventHandle)> ways[] = {
      [&](EventHandle) { return cuCtxSynchronize(); },
      [&](EventHandle) { return cuStreamSynchronize(a_); },
      [&](EventHandle done) { return cuEventSynchronize(done); },
      [&](EventHandle) { return poll([&] { return cuStreamQuery(a_); }); },
      [&](EventHandle done) { return poll([&] { return cuEventQuery(done); }); },
      [&](EventHandle done) { return poll([&] { return cuEventElapsedTime(&ms, done, done); }); },
  };
  for (const auto& wait : ways) {
    bool ran = false;
    kernel(a_, {writes(x_)}, 10, [&] { ran = true; });
    ASSERT_EQ(wait(record(a_)), kOk);
    EXPECT_TRUE(ran);
    kernel(b_, {writes(x_)});
    ASSERT_EQ(cuStreamSynchronize(b_), kOk);
  }
  EXPECT_TRUE(findings().empty());
}

TEST_P(Races, LaunchNowOrdersNothing) {
  int value = 0;
  kernel(a_, {}, 10, [&] { value = 1; });
  launch_now(number_of(a_), "now", std::array{writes(x_)}, 10, [&] { value *= 5; });
  EXPECT_EQ(value, 5);
  kernel(b_, {reads(x_)});
  EXPECT_TRUE(found("race: "));
}

TEST_P(Races, TheLegacyStreamIsOrderedWithBlockingStreamsOnly) {
  const StreamHandle blocking = stream(0);
  const StreamHandle other = stream(0);
  for (const StreamHandle on : {blocking, kLegacy, other, kLegacy, blocking}) {
    kernel(on, {writes(x_)});
  }
  ASSERT_EQ(cuStreamSynchronize(kLegacy), kOk);
  kernel(a_, {writes(x_)});
  EXPECT_TRUE(findings().empty());
  kernel(kLegacy, {writes(x_)});
  EXPECT_TRUE(found("race: "));
  kernel(blocking, {writes(x_)});
  kernel(other, {writes(x_)});
  EXPECT_TRUE(found("race: "));
}

TEST_P(Races, ANewStreamDoesNotFollowADestroyedOne) {
  StreamHandle gone = nullptr;
  ASSERT_EQ(cuStreamCreate(&gone, cuda::kStreamNonBlocking), kOk);
  kernel(gone, {writes(x_)});
  ASSERT_EQ(cuStreamDestroy_v2(gone), kOk);
  kernel(stream(), {writes(x_)});
  EXPECT_TRUE(found("race: "));
}

TEST_P(Races, TheHostMustWaitBeforeItUsesPinnedMemory) {
  copy(a_, host_, x_);
  use_on_host("peek", std::array{reads(host_)});
  EXPECT_TRUE(found("'peek' on the host reads"));
  copy(a_, x_, host_);
  use_on_host("poke", std::array{writes(host_)});
  EXPECT_TRUE(found("'poke' on the host writes"));
  use_on_host("poke", std::array{writes(x_)});
  EXPECT_TRUE(found("are the device's"));
  copy(a_, host_, x_);
  ASSERT_EQ(cuStreamSynchronize(a_), kOk);
  use_on_host("peek", std::array{reads(host_), writes(host_)});
}

TEST_P(Races, MemoryIsFreedOnlyOnceTheHostHasSeenItsUsesEnd) {
  const std::function<void(Bytes)> uses[] = {[&](Bytes it) { kernel(a_, {writes(it)}); },
                                             [&](Bytes it) { kernel(a_, {reads(it.last(1))}); },
                                             [&](Bytes it) { copy(a_, host_, it); }};
  for (const auto& queue : uses) {
    Address address = 0;
    ASSERT_EQ(cuMemAlloc_v2(&address, 64), kOk);
    queue({reinterpret_cast<std::byte*>(address), 64});
    EXPECT_TRUE(refused(cuMemFree_v2(address), kOk, "in use: "));
  }
}

TEST_P(Races, ATornCopyHoldsPoisonAndMustNotBeRead) {
  std::ranges::fill(x_, std::byte{1});
  tear();
  ASSERT_EQ(cuCtxSynchronize(), kOk);
  EXPECT_TRUE(all_are(host_, kPoison));
  kernel(a_, {reads(host_.last(1))});
  EXPECT_TRUE(found("torn copy: "));
}

TEST_P(Races, AKernelThatWasQueuedFirstTearsACopyToo) {
  kernel(a_, {writes(x_.first(1))});
  copy(b_, host_, x_);
  EXPECT_TRUE(findings().empty());
  kernel(b_, {reads(host_)});
  EXPECT_TRUE(found("torn copy: "));
}

TEST_P(Races, OverwritingMendsOnlyThoseTornBytes) {
  tear();
  copy(a_, host_.first(16), x_.first(16));
  kernel(a_, {writes(host_.last(16))});
  kernel(a_, {reads(host_.first(16)), reads(host_.last(16))});
  EXPECT_TRUE(findings().empty());
  kernel(a_, {writes(host_), reads(host_)});
  EXPECT_TRUE(found("torn copy: "));
}

TEST_P(Races, TearingPassesThroughCopiesByteForByte) {
  tear();
  kernel(a_, {writes(host_.first(40))});
  copy(a_, y_.first(32), host_.last(32));
  kernel(a_, {reads(y_.first(8)), reads(y_.last(32))});
  EXPECT_TRUE(findings().empty());
  kernel(a_, {reads(y_.subspan(8, 1))});
  EXPECT_TRUE(found("torn copy: "));
}

TEST_P(Races, TornBytesMustNotReachPageableMemory) {
  std::byte pageable[64];
  tear();
  copy(a_, pageable, host_);
  EXPECT_TRUE(found("torn copy: "));
}

TEST_P(Races, ACopyCanBeTornAfterItsBytesWereRead) {
  copy(b_, host_, x_);
  copy(b_, y_, host_);
  kernel(b_, {reads(y_)});
  EXPECT_TRUE(findings().empty());
  kernel(a_, {writes(x_)});
  EXPECT_TRUE(found("torn copy: "));
}

TEST_P(Races, OneKernelTearsEveryCopyInFlight) {
  copy(b_, host_, x_);
  copy(b_, y_, x_);
  kernel(a_, {writes(x_)});
  kernel(b_, {reads(host_)});
  EXPECT_TRUE(found("torn copy: "));
}

TEST_P(Races, ATornCopyStillUsesBothItsEnds) {
  copy(b_, host_, x_);
  kernel(a_, {writes(x_)});
  copy(a_, x_, y_);
  EXPECT_TRUE(found("race: "));
  copy(b_, host_, x_);
  kernel(a_, {writes(x_)});
  copy(a_, host_, x_);
  EXPECT_TRUE(found("race: "));
}

TEST_P(Races, ADroppedWaitShows) {
  const auto hand_over = [&](StreamHandle from, StreamHandle to) {
    kernel(from, {writes(x_)});
    order(from, to);
    kernel(to, {writes(x_)});
  };
  for (const bool by_stream : {false, true}) {
    by_stream ? drop_waits_of(number_of(a_)) : drop_wait(1);
    hand_over(a_, b_);
    EXPECT_TRUE(findings().empty());
    hand_over(b_, a_);
    EXPECT_EQ(counts().dropped_waits, 1);
    EXPECT_TRUE(found("race: "));
  }
  drop_wait(0);
  hand_over(a_, a_);
  EXPECT_EQ(counts().dropped_waits, 0);
  EXPECT_EQ(streams(), (std::vector{number_of(a_), number_of(b_)}));
}

}  // namespace
}  // namespace fam::soft
