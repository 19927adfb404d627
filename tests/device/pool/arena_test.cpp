// SPDX-License-Identifier: MIT
// The search for victims in an arena, against trying every offset.
#include "pool/arena.hpp"

#include <gtest/gtest.h>

#include <list>
#include <random>

namespace fam::pool {
namespace {

constexpr uint64_t kSize = 64;

class Counter final : public Tier {
 public:
  Counter() : Tier({.budget = kSize}) {}
  std::unique_ptr<Placement> place(uint64_t /*size*/, Zone /*zone*/) override { return nullptr; }
  uint64_t held_bytes() override { return 0; }
  void trim() noexcept override {}
};

struct Ranked final : Placement {
  Ranked(Tier& tier, uint64_t size, uint64_t its_rank) : Placement(tier, size), rank(its_rank) {}
  uint64_t rank;
};

uint64_t rank_of(const Placement& placement) { return static_cast<const Ranked&>(placement).rank; }

uint64_t least_rank(const Arena& arena, pool::Run run) {
  uint64_t least = UINT64_MAX;
  for (const Placement* const occupant : arena.occupants_of(run)) {
    least = std::min(least, rank_of(*occupant));
  }
  return least;
}

TEST(Arena, FindsTheReadiestVictimsAndFreeRunsInAZone) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 3000; ++round) {
    Counter tier;
    std::list<Ranked> placements;
    Arena arena(kSize);
    for (pool::Run run{random() % 3, 1 + random() % 9}; run.end() <= kSize;
         run = {run.end() + random() % 2 * (random() % 7), 1 + random() % 9}) {
      arena.enter(run, placements.emplace_back(tier, run.size, random() % 6));
    }
    const uint64_t size = 1 + random() % 20;
    const uint64_t begin = random() % 30;
    const Zone zone =
        round % 2 == 0 ? Zone{} : Zone{begin, begin + 1 + random() % 34, round % 3 == 0};
    uint64_t best = 0;
    for (uint64_t offset = zone.begin; offset + size <= std::min(zone.end, kSize); ++offset) {
      best = std::max(best, least_rank(arena, {offset, size}));
    }
    const auto victims = arena.find_victims(size, zone, rank_of);
    const auto free = arena.find_free(size, zone);
    ASSERT_EQ(victims ? least_rank(arena, *victims) : 0, best) << round;
    ASSERT_EQ(free.has_value(), best == UINT64_MAX) << round;
    for (const auto& run : {victims, free}) {
      ASSERT_TRUE(!run ||
                  (run->size == size && run->offset >= zone.begin && run->end() <= zone.end));
    }
    ASSERT_TRUE(!free || arena.occupants_of(*free).empty());
  }
}

}  // namespace
}  // namespace fam::pool
