// SPDX-License-Identifier: MIT
// Random programs, judged by the software GPU and by a referee that compares all pairs of work.
#include <algorithm>
#include <bitset>
#include <cstring>
#include <random>

#include "device/softcuda/support.hpp"

namespace fam::soft {
namespace {

constexpr size_t kStreams = 3;
constexpr size_t kSteps = 24;
constexpr size_t kSize = 48;

using Steps = std::bitset<kSteps>;

// It reads `size` bytes at `from`, and writes as many at `to`.
struct Step {
  size_t stream = 0;
  bool is_kernel = false;
  size_t from = 0;
  size_t to = 0;
  size_t size = 0;
  Steps waits_for;
  bool host_waits = false;  // for the step, once it is queued

  [[nodiscard]] bool touches(size_t mine, const Step& other, size_t theirs) const {
    return mine < theirs + other.size && theirs < mine + size;
  }
  [[nodiscard]] bool feeds(const Step& other) const { return touches(to, other, other.from); }
  [[nodiscard]] bool conflicts(const Step& other) const {
    return feeds(other) || other.feeds(*this) || touches(to, other, other.to);
  }
  // Both kinds map the bytes one to one, so that any wrong order shows in the end.
  void run(std::byte* memory) const {
    for (size_t i = 0; i < size; ++i) {
      memory[to + i] = is_kernel ? memory[from + i] ^ std::byte(1 + to) : memory[from + i];
    }
  }
};

using Program = std::vector<Step>;

// Each step waits for those that it conflicts with, but for a few that are forgotten.
Program random_program(uint64_t seed) {
  std::mt19937_64 random(seed);
  Program program;
  while (program.size() < kSteps) {
    Step step{random() % kStreams, random() % 2 == 0};
    step.size = 1 + random() % 6;
    step.from = random() % (kSize - step.size + 1);
    step.to = random() % (kSize - step.size + 1);
    step.host_waits = random() % 16 == 0;
    for (size_t i = 0; i < program.size(); ++i) {
      step.waits_for[i] = step.conflicts(program[i]) && random() % 12 != 0;
    }
    if (!step.feeds(step)) {
      program.push_back(step);
    }
  }
  return program;
}

std::vector<Steps> predecessors(const Program& program) {
  std::vector<Steps> before(program.size());
  for (size_t i = 0; i < program.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (program[i].waits_for[j] || program[j].host_waits ||
          program[j].stream == program[i].stream) {
        before[i] |= before[j];
        before[i].set(j);
      }
    }
  }
  return before;
}

struct Verdict {
  bool faulty = false;
  Steps torn;
  std::bitset<kSize> garbage;  // at the end
};

Verdict referee(const Program& program) {
  const std::vector<Steps> before = predecessors(program);
  Verdict verdict;
  for (size_t i = 0; i < program.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (before[i][j] || !program[i].conflicts(program[j])) {
        continue;
      }
      const auto [kernel, copy] = program[i].is_kernel ? std::pair(i, j) : std::pair(j, i);
      const Step& writer = program[kernel];
      const Step& reader = program[copy];
      verdict.torn.set(copy);
      verdict.faulty |= !writer.is_kernel || reader.is_kernel || reader.feeds(writer) ||
                        writer.touches(writer.to, reader, reader.to);
    }
  }
  for (size_t i = 0; i < program.size(); ++i) {
    for (size_t byte = 0; byte < program[i].size; ++byte) {
      const bool garbage = verdict.garbage[program[i].from + byte];
      verdict.faulty |= garbage && program[i].is_kernel;
      verdict.garbage[program[i].to + byte] = garbage || verdict.torn[i];
    }
  }
  return verdict;
}

class RandomPrograms : public ScheduledTest {
 protected:
  void SetUp() override {
    ScheduledTest::SetUp();
    memory_ = device(kSize);
    std::ranges::generate(streams_, [&] { return stream(); });
    std::ranges::generate(ends_, [&] { return event(); });
  }

  void queue(const Step& step, EventHandle end) {
    const StreamHandle on = streams_[step.stream];
    for (size_t i = 0; i < kSteps; ++i) {
      ASSERT_TRUE(!step.waits_for[i] || cuStreamWaitEvent(on, ends_[i], 0) == kOk);
    }
    const Bytes from = memory_.subspan(step.from, step.size);
    const Bytes to = memory_.subspan(step.to, step.size);
    if (step.is_kernel) {
      kernel(on, {reads(from), writes(to)}, 1, [this, step] { step.run(memory_.data()); });
    } else {
      copy(on, to, from);
    }
    ASSERT_EQ(cuEventRecord(end, on), kOk);
    ASSERT_TRUE(!step.host_waits || cuEventSynchronize(end) == kOk);
  }

  Bytes memory_;
  StreamHandle streams_[kStreams] = {};
  EventHandle ends_[kSteps] = {};
};

FAM_UNDER_EACH_SCHEDULE(RandomPrograms);

TEST_P(RandomPrograms, HaveFindingsOrElseTheResultOfRunningInOrder) {
  int faulty = 0;
  int harmlessly_torn = 0;
  int clean = 0;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    use({.schedule = GetParam(), .seed = seed});
    const Program program = random_program(seed);
    std::byte expected[kSize];
    for (size_t i = 0; i < kSize; ++i) {
      memory_[i] = expected[i] = std::byte(i);
    }
    for (size_t i = 0; i < kSteps; ++i) {
      queue(program[i], ends_[i]);
      program[i].run(expected);
    }
    ASSERT_EQ(cuCtxSynchronize(), kOk);
    const Verdict verdict = referee(program);
    ASSERT_EQ(!findings().empty(), verdict.faulty) << testing::PrintToString(findings());
    for (size_t i = 0; i < kSize && !verdict.faulty; ++i) {
      ASSERT_TRUE(verdict.garbage[i] || memory_[i] == expected[i]) << "at byte " << i;
    }
    ++(verdict.faulty ? faulty : verdict.torn.any() ? harmlessly_torn : clean);
  }
  use({});
  EXPECT_GT(faulty, 100);
  EXPECT_GT(harmlessly_torn, 10);
  EXPECT_GT(clean, 100);
}

}  // namespace
}  // namespace fam::soft
