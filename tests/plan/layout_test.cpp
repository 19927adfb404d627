// SPDX-License-Identifier: MIT
// Layouts, as the referee follows them. Times are simulated, so load is no matter.
#include "plan/layout.hpp"

#include <algorithm>
#include <map>

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "plan/layout_referee.hpp"
#include "plan/simulate.hpp"
#include "plan/steps.hpp"

namespace fam::plan::test {
namespace {

std::vector<Extent> random_extents(std::mt19937& random, uint64_t budget) {
  std::vector<Extent> fixed(random() % 4);
  for (Extent& extent : fixed) {
    extent = {random() % (budget + 2), random() % (budget / 6 + 2)};
  }
  return fixed;
}

bool has_a_roomy_tier(const Step& step) {
  return std::ranges::any_of(step.tiers,
                             [&](const Tier& tier) { return tier.budget >= 2 * peak_bytes(step); });
}

TEST(LayoutProperty, LayoutsAreSafeAndComplete) {
  std::map<std::string, int> seen;
  for (uint32_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Step step = random_system(random);
    const std::vector<Extent> fixed = random_extents(random, step.tiers[0].budget);
    try {
      for (const bool synchronous : {false, true}) {
        SCOPED_TRACE(synchronous);
        const Layout layout = make_layout(step, fixed, synchronous);
        const Verdict verdict = follow(step, fixed, layout);
        ASSERT_EQ(verdict.fault, "");
        ASSERT_TRUE(verdict.unplaced == 0 || !has_a_roomy_tier(step));
        if (verdict.unplaced == 0) {
          ASSERT_NO_THROW(simulate(step, layout.plan));
        }
        seen["excess"] += layout.plan.excess.empty() ? 0 : 1;
        for (const Move& move : layout.plan.moves) {
          ++seen[fmt::format("kind {}", static_cast<int>(move.kind))];
          seen["next step"] += move.needed_by >= step.operators.size() ? 1 : 0;
        }
      }
    } catch (const base::Error& error) {
      ASSERT_EQ(error.code(), ENOSPC) << error.what();
      ASSERT_FALSE(has_a_roomy_tier(step));
      ++seen["refused"];
    }
  }
  EXPECT_EQ(seen.size(), 7);
  for (const auto& [what, count] : seen) {
    EXPECT_GE(count, 10) << what;
  }
}

}  // namespace
}  // namespace fam::plan::test
