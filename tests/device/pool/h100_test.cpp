// SPDX-License-Identifier: MIT
// The real executor and planner on a step of Llama, in the software GPU's virtual time, with an
// H100's figures. Virtual time is the same on every machine. This prints the manual's figures.
#include <gmock/gmock.h>

#include "device/pool/h100.hpp"
#include "device/pool/program.hpp"
#include "fambench/llama_step.hpp"
#include "plan/simulate.hpp"

namespace fam::test {
namespace {

using bench::GradientsFreed;

struct Speeds {
  double reached = 0;  // both as shares of the speed with everything in HBM
  double bound = 0;
};

Speeds simulate(std::string_view name, const plan::Step& step, uint64_t budget) {
  constexpr int kSteps = 4;
  Program program = on_h100(budget);
  Loop loop(program, step);
  loop.run_until_planned();
  const soft::Counts before = soft::counts();
  for (int count = 0; count < kSteps; ++count) {
    loop.run_step();
  }
  const soft::Counts after = soft::counts();
  EXPECT_THAT(program.faults(), testing::IsEmpty());
  EXPECT_EQ(after.host_waits, before.host_waits);
  EXPECT_EQ(after.kernel_host_bytes, before.kernel_host_bytes);
  EXPECT_LE(after.peak_device_bytes, budget);

  const auto compute = static_cast<double>(plan::compute_time(step));
  const Speeds speeds{
      .reached = kSteps * compute / static_cast<double>(after.now - before.now),
      .bound =
          compute / static_cast<double>(plan::link_bound(bench::with_pcie_link(step, budget)))};
  fmt::print(
      "simulated: {}, {} of {} GB: {:.3f} of full speed ({:.0f} ms), bound {:.3f}; pins {:.1f} "
      "GB\n",
      name, budget / kGB, plan::peak_bytes(step) / kGB, speeds.reached, compute / 1e6, speeds.bound,
      static_cast<double>(after.pinned_bytes) / kGB);
  EXPECT_LE(speeds.reached, speeds.bound * 1.01);
  return speeds;
}

TEST(SimulatedH100, SwappingAloneReachesItsBound) {
  // Of a linear program over this model, with only the matrix products taking time.
  constexpr double kEstimatedBound = 0.52;
  const Speeds speeds = simulate("7B", llama_step(bench::kLlama7B), 43 * kGB);
  EXPECT_GE(speeds.reached, 0.85 * kEstimatedBound);
  EXPECT_GE(speeds.reached, 0.85 * speeds.bound);
}

TEST(SimulatedH100, SoDoesCheckpointing) {
  const plan::Step step = llama_step(bench::kLlama7B, {.checkpointing = true});
  for (const uint64_t budget : {43 * kGB, 18 * kGB}) {
    const Speeds speeds = simulate("7B with checkpointing", step, budget);
    EXPECT_GE(speeds.reached, 0.85 * speeds.bound);
  }
}

TEST(SimulatedH100, SoDoesUpdatingInBackward) {
  const plan::Step step = llama_step(
      bench::kLlama7B, {.checkpointing = true, .gradients = GradientsFreed::kInBackward});
  for (const uint64_t budget : {43 * kGB, 18 * kGB}) {
    const Speeds speeds = simulate("7B with checkpointing, updated in backward", step, budget);
    EXPECT_GE(speeds.reached, 0.85 * speeds.bound);
  }
}

TEST(SimulatedH100, OtherShapesStayNearTheirBounds) {
  const auto late =
      llama_step(bench::kLlama3B, {.tokens = 8192, .gradients = GradientsFreed::kAtStart});
  for (const Speeds speeds : {simulate("7B", llama_step(bench::kLlama7B), 18 * kGB),
                              simulate("3B, 8,192 tokens", late, 21 * kGB)}) {
    EXPECT_GE(speeds.reached, 0.75 * speeds.bound);
  }
}

}  // namespace
}  // namespace fam::test
