// SPDX-License-Identifier: MIT
// Whatever a program does, and whatever the plan expects, each kernel finds the right bytes.
#include <gmock/gmock.h>

#include <random>
#include <thread>

#include "device/pool/program.hpp"

namespace fam::test {
namespace {

using base::kKiB;
using testing::IsEmpty;

constexpr uint64_t kBudget = 256 * kKiB;
constexpr uint64_t kSeeds =
    6;  // each schedule, with a first lower tier that is tight and one that is not
constexpr int kUnknownError = 999;

struct Habits {
  double departs = 0;  // for each operator, the chance that it differs from the last step's
  double undeclared = 0;
  double pins = 0;
  double frozen = 0;
  double fails = 0;
  size_t streams = 1;
  bool debug = false;
};

// Each step makes the same random choices, but for its departures.
class RandomProgram {
 public:
  RandomProgram(uint64_t seed, Habits habits)
      : seed_(seed),
        habits_(habits),
        chance_(seed),
        program_({.schedule = static_cast<soft::Schedule>(seed % 3), .seed = seed},
                 {.budget = kBudget,
                  .lower = {{.budget = seed % 2 == 0 ? 64 * kKiB : 8192 * kKiB},
                            {.budget = 8192 * kKiB}},
                  .slab_size = 8 * kKiB,
                  .debug = habits.debug}) {
    while (streams_.size() < habits.streams) {
      streams_.push_back(program_.new_stream());
      program_.run("first", {}, {}, 1000, streams_.back());
    }
    for (int count = 0; count < 30; ++count) {
      tensors_.push_back(program_.make(size_from(chance_)));
    }
  }

  void run_step() {
    std::mt19937_64 usual(seed_);
    const size_t lasting = tensors_.size();
    for (int op = 0; op < 50; ++op) {
      std::mt19937_64 choices(usual() + (happens(habits_.departs) ? chance_() : 0));
      const bool freezes = happens(habits_.frozen);
      const auto hold = freezes ? program_.pool().freeze(stream_) : pool::device::Hold::kNothing;
      run_operator(choices, lasting);
      program_.pool().end(hold, {});
      misbehave();
    }
    for (; tensors_.size() > lasting; tensors_.pop_back()) {
      free(tensors_.back());
    }
    program_.pool().end_step();
    while (program_.pool().stats().planning != 0) {
      std::this_thread::yield();
    }
  }

  std::vector<std::string> faults() {
    for (Tensor* const tensor : tensors_) {
      program_.run("check", {{tensor}}, {}, 1000, stream_);
    }
    return program_.faults();
  }

  fam_pool_stats stats() { return program_.pool().stats(); }

 private:
  static uint64_t size_from(std::mt19937_64& choices) {
    return choices() % 4 == 0 ? 1 + choices() % 2000
                              : (1 + choices() % 8) * 4 * kKiB - choices() % 2;
  }
  bool happens(double chance) { return std::bernoulli_distribution(chance)(chance_); }
  Tensor* any(std::mt19937_64& choices) { return tensors_[choices() % tensors_.size()]; }

  void run_operator(std::mt19937_64& choices, size_t lasting) {
    if (const Stream next = streams_[choices() % streams_.size()]; next != stream_) {
      program_.follow(next, std::exchange(stream_, next));
    }
    Tensor* const read = any(choices);
    Tensor* const other = any(choices);
    const bool writes = choices() % 2 == 0;
    const std::vector<uint64_t> births(choices() % 2, size_from(choices));
    if (happens(habits_.fails)) {
      constexpr std::array kCalls{"cuMemcpyAsync", "cuEventRecord",  "cuStreamWaitEvent",
                                  "cuEventCreate", "cuMemHostAlloc", "cuEventElapsedTime"};
      soft::fail_call(kCalls.at(chance_() % kCalls.size()), chance_() % 4, kUnknownError);
    }
    try {
      for (Tensor* const born : program_.run("op", {{read}, {other, writes}}, births,
                                             static_cast<int64_t>(choices() % 2000), stream_)) {
        tensors_.push_back(born);
      }
    } catch (const base::Error&) {
      EXPECT_GT(habits_.fails, 0);
    }
    if (choices() % 3 == 0 && tensors_.size() > lasting) {
      const size_t index = lasting + choices() % (tensors_.size() - lasting);
      free(tensors_[index]);
      tensors_.erase(tensors_.begin() + static_cast<ptrdiff_t>(index));
    }
  }

  void misbehave() {
    if (happens(habits_.undeclared)) {
      program_.run_undeclared({{any(chance_)}, {any(chance_), happens(0.5)}}, stream_);
    }
    if (pinned_ != nullptr) {
      EXPECT_EQ(pinned_->address, pinned_at_);
    }
    if (happens(habits_.pins)) {
      if (pinned_ != nullptr) {
        program_.pool().unpin(pinned_->address);
      }
      pinned_ = any(chance_);
      EXPECT_TRUE(program_.pool().pin({pinned_}, stream_));
      pinned_at_ = pinned_->address;
    }
  }

  void free(Tensor* tensor) {
    pinned_ = pinned_ == tensor ? nullptr : pinned_;
    if (streams_.size() > 1) {
      program_.pool().record_stream(tensor->address, stream_);
    }
    program_.free(tensor);
  }

  const uint64_t seed_;
  const Habits habits_;
  std::mt19937_64 chance_;
  Program program_;
  std::vector<Stream> streams_{Stream{}};
  Stream stream_{};
  std::vector<Tensor*> tensors_;
  Tensor* pinned_ = nullptr;
  const std::byte* pinned_at_ = nullptr;
};

// Returns the steps that followed a plan, of 8 for each seed.
uint64_t try_seeds(Habits habits, uint64_t seeds = kSeeds) {
  uint64_t planned = 0;
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    RandomProgram program(seed, habits);
    for (int step = 0; step < 8; ++step) {
      program.run_step();
    }
    EXPECT_THAT(program.faults(), IsEmpty());
    EXPECT_GT(program.stats().bytes_moved, 0);
    EXPECT_LE(program.stats().peak_hbm_bytes, kBudget);
    EXPECT_LE(soft::counts().peak_device_bytes, kBudget);
    planned += program.stats().planned_steps;
  }
  EXPECT_EQ(soft::counts().handles, 0);
  return planned;
}

TEST(RandomPrograms, ThatRepeatFollowTheirPlans) { EXPECT_GE(try_seeds({}), kSeeds * 5); }

TEST(RandomPrograms, SurviveWrongPlans) { EXPECT_LT(try_seeds({.departs = 0.1}), kSeeds); }

TEST(RandomPrograms, SurviveUndeclaredReadsAndWrites) {
  EXPECT_GE(try_seeds({.undeclared = 0.5}), kSeeds * 5);
}

TEST(RandomPrograms, LoseNoWriteWhileFrozen) { EXPECT_GT(try_seeds({.frozen = 0.1}), 0); }

TEST(RandomPrograms, SurvivePins) {
  EXPECT_GE(try_seeds({.undeclared = 0.1, .pins = 0.02}), kSeeds);
}

TEST(RandomPrograms, SurviveSeveralStreams) {
  EXPECT_GT(try_seeds({.departs = 0.005, .undeclared = 0.3, .streams = 3}), 0);
}

TEST(RandomPrograms, SurviveFailingCalls) {
  EXPECT_GT(try_seeds({.undeclared = 0.2, .fails = 0.02}), 0);
}

TEST(RandomPrograms, SurviveDebugMode) {
  EXPECT_EQ(try_seeds({.undeclared = 0.3, .pins = 0.02, .streams = 2, .debug = true}), 0);
}

TEST(ManySlabs, GiveWayNearTheOldest) {
  Program program(
      {}, {.budget = 3000 * 4 * kKiB, .lower = {{.budget = 8192 * kKiB}}, .slab_size = 4 * kKiB});
  std::vector<Tensor*> tensors(3000);
  std::ranges::generate(tensors, [&] { return program.make(4 * kKiB); });
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (index / 4 != 500) {
      program.run("read", {{tensors[index]}});
    }
  }
  program.make(16 * kKiB);
  for (size_t index = 0; index < tensors.size(); ++index) {
    ASSERT_EQ(program.pool().is_on_device(tensors[index]->address), index / 4 != 500) << index;
  }
  EXPECT_THAT(program.faults(), IsEmpty());
}

TEST(PinnedMemory, IsNotTakenFromAMachineThatHasNoneToSpare) {
  Program program({}, {.budget = kBudget,
                       .lower = {{.budget = 8192 * kKiB}},
                       .available_memory = [] { return 100 * base::kMiB; }});
  Tensor* const whole = program.make(kBudget);
  EXPECT_THAT(
      [&] { program.make(kBudget); },
      testing::ThrowsMessage<base::Error>(testing::HasSubstr("has only 100 MiB of memory")));
  program.run("read", {{whole}});
  EXPECT_THAT(program.faults(), IsEmpty());
  EXPECT_EQ(soft::counts().pinned_bytes, 0);
}

}  // namespace
}  // namespace fam::test
