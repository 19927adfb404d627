// SPDX-License-Identifier: MIT
// Steps that vary, on the software GPU: in their lengths, their experts and their caches.
#include <gmock/gmock.h>

#include <random>

#include "device/pool/h100.hpp"
#include "device/pool/program.hpp"
#include "fambench/llama_step.hpp"

namespace fam::test {
namespace {

using base::kKiB;
using testing::IsEmpty;

constexpr uint64_t kWeight = 256 * kKiB;
constexpr uint64_t kRow = 512;
constexpr int64_t kNanosOfRow = 200;
constexpr size_t kLayers = 6;
constexpr size_t kExperts = 6;
constexpr uint64_t kBudget = 16 * kWeight;

// A model in miniature, whose kernels check their operands.
class Varying : public testing::Test {
 protected:
  Varying() {
    for (std::vector<Tensor*>& layer : weights_) {
      for (size_t index = 0; index <= kExperts; ++index) {
        layer.push_back(program_.make(kWeight));
      }
    }
    program_.pool().end_step();
  }

  Tensor* apply(std::string_view name, const std::vector<Program::Use>& uses, uint64_t rows) {
    return program_.run(name, uses, {rows * kRow}, static_cast<int64_t>(rows) * kNanosOfRow)[0];
  }

  // The first weight of a layer gets all rows, and each expert as many as `route` says, or none.
  void train(uint64_t rows, const std::function<uint64_t()>& route) {
    std::vector<std::pair<Tensor*, Tensor*>> saved;
    Tensor* const hidden = apply("embed", {}, rows);
    for (const std::vector<Tensor*>& layer : weights_) {
      for (size_t index = 0; index < layer.size(); ++index) {
        if (const uint64_t taken = index == 0 ? rows : route(); taken > 0) {
          Tensor* const input = apply(index == 0 ? "norm" : "gather", {{hidden}}, taken);
          Tensor* const output = apply("multiply", {{input}, {layer[index]}}, taken);
          program_.run("add", {{output}, {hidden, true}});
          program_.free(output);
          saved.emplace_back(input, layer[index]);
        }
      }
    }
    for (; !saved.empty(); saved.pop_back()) {
      const auto [input, weight] = saved.back();
      Tensor* const gradient = apply("multiply", {{hidden}, {weight}}, input->size / kRow);
      program_.run("update", {{gradient}, {input}, {weight, true}});
      program_.free(gradient);
      program_.free(input);
    }
    program_.free(hidden);
  }

  void decode(uint64_t length) {
    for (size_t layer = 0; layer < kLayers; ++layer) {
      for (Tensor* const weight : weights_[layer]) {
        program_.run("multiply", {{weight}});
      }
      Tensor* const old = cache_[layer];
      cache_[layer] = old != nullptr ? apply("append", {{old}}, length) : apply("fill", {}, length);
      if (old != nullptr) {
        program_.free(old);
      }
      program_.run("attend", {{cache_[layer]}});
    }
  }

  // Returns the number of plans.
  uint64_t expect_planned(int steps, const std::function<void(int)>& step) {
    uint64_t blocking_steps = 0;
    for (int count = 1; count <= steps; ++count) {
      const uint64_t waits = soft::counts().host_waits;
      step(count);
      program_.pool().end_step();
      blocking_steps += count > 30 && soft::counts().host_waits > waits ? 1 : 0;
      program_.await_plans();
      const uint64_t planned = program_.pool().stats().planned_steps;
      EXPECT_TRUE((count != 30 || planned >= 20) && (count != 100 || planned >= 95))
          << planned << " of " << count;
    }
    EXPECT_EQ(blocking_steps, 0);
    EXPECT_THAT(program_.faults(), IsEmpty());
    EXPECT_LE(soft::counts().peak_device_bytes, kBudget);
    return program_.pool().stats().plans;
  }

  uint64_t between(uint64_t least, uint64_t most) { return least + random_() % (most - least + 1); }

 private:
  Program program_{{.schedule = soft::Schedule::kLatest},
                   {.budget = kBudget, .lower = {{.budget = 16 * kBudget}}}};
  std::array<std::vector<Tensor*>, kLayers> weights_;
  std::array<Tensor*, kLayers> cache_{};
  std::mt19937 random_{1};
};

TEST_F(Varying, LengthsOnBothSidesOfSharingFollowPlans) {
  const auto step = [&](int) {
    const uint64_t rows = between(16, 256);
    train(rows, [&] { return rows / 4; });
  };
  EXPECT_LE(expect_planned(100, step), 16);
}

TEST_F(Varying, ExpertsThatDataChoosesFollowPlans) {
  const auto route = [&] { return between(0, 3) == 0 ? 0 : between(1, 128); };
  EXPECT_LE(expect_planned(100, [&](int) { train(256, route); }), 16);
}

TEST_F(Varying, ACacheThatGrowsFollowsPlans) {
  EXPECT_LE(expect_planned(100, [&](int token) { decode(16 + 4 * token); }), 16);
}

TEST_F(Varying, PlansStayFewOverThreeThousandSteps) {
  const auto step = [&](int) { train(between(128, 256), [] { return 0; }); };
  EXPECT_LE(expect_planned(3000, step), 40);
}

// In virtual time, with an H100's figures. This prints the manual's.
TEST(SimulatedH100, VaryingLengthsFollowPlansWithoutBlockingTheHost) {
  constexpr int kSteps = 8;
  const auto tokens_a_second = [](uint64_t budget, uint64_t spread) {
    constexpr uint64_t kMean = 6144;
    Program program = on_h100(budget);
    Loop loop(program, llama_step(bench::kLlama1B));
    soft::Counts before;
    for (int step = 0; step < 2 * kSteps; ++step) {
      before = step == kSteps ? soft::counts() : before;
      const uint64_t tokens = kMean - spread + step * 3 % kSteps * 2 * spread / (kSteps - 1);
      loop.reshape(llama_step(bench::kLlama1B, {.tokens = tokens}));
      loop.run_step();
      program.await_plans();
    }
    const soft::Counts after = soft::counts();
    EXPECT_THAT(program.faults(), IsEmpty());
    EXPECT_EQ(after.host_waits, before.host_waits);
    EXPECT_GE(program.pool().stats().planned_steps, 2 * kSteps - 2);
    return 1e9 * kSteps * kMean / static_cast<double>(after.now - before.now);
  };
  for (const uint64_t budget : {14 * kGB, 8 * kGB}) {
    const double fixed = tokens_a_second(budget, 0);
    const double varying = tokens_a_second(budget, 2048);
    fmt::print("simulated: 1B, 4,096 to 8,192 tokens, {} GB: {:.3f} of {:.0f} tokens a second\n",
               budget / kGB, varying / fixed, fixed);
    EXPECT_GE(varying, 0.5 * fixed);
  }
}

}  // namespace
}  // namespace fam::test
