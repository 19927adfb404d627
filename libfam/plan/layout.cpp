// SPDX-License-Identifier: MIT
// The search for a plan that can be packed. Its effort depends on the step's size alone.
#include "plan/layout.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "plan/commits.hpp"
#include "plan/packing.hpp"
#include "plan/planner.hpp"

namespace fam::plan {
namespace {

// For packing one plan again in other orders, in visits and operators.
constexpr size_t kRepackEffort = 20'000;
constexpr size_t kMostRepacks = 16;
// Rounds of isolating only the operators whose operands found no place.
constexpr int kIsolationRounds = 8;

struct Candidate {
  Plan plan;
  std::vector<Visit> visits;
  uint64_t unplaced = 0;  // bytes
  Time cost = 0;
};

class LayoutSearch {
 public:
  // Tier 0's budget in `step` is what the arena's parts hold.
  LayoutSearch(const Step& step, const Arena& arena, bool synchronous)
      : step_(step), arena_(arena), synchronous_(synchronous) {}

  Candidate run() {
    Gaps gaps(step_, arena_.part_sizes);
    lower_budget(gaps);
    if (!best_) {
      fail_no_room(step_);
    }
    if (best_->unplaced > 0) {
      isolate_operators(*best_);
    }
    return std::move(*best_);
  }

 private:
  // Plans for less and less of the arena, until the packing stops gaining from the spare room.
  void lower_budget(Gaps& gaps) {
    const int64_t whole = gaps.budget;
    int64_t least = 0;
    for (const std::vector<Use>& operands : gaps.resident) {
      least = std::max(least, static_cast<int64_t>(bytes_of(step_, operands)));
    }
    for (int64_t spare = 0;; spare = std::max(spare + spare / 2 + 1, whole / 128)) {
      gaps.budget = std::max(whole - spare, least);
      const std::optional<Candidate> candidate = attempt(gaps, {});
      if (!candidate) {
        return;
      }
      const bool better = consider(*candidate);
      if (gaps.budget == least ||
          (candidate->unplaced == 0 && (!better || candidate->plan.moves.empty()))) {
        return;
      }
    }
  }

  // Where operands stand in each other's way, only emptying the arena around an operator helps.
  // Each round cures the visits that failed but may upset others, so the last isolates them all.
  void isolate_operators(Candidate failed) {
    std::vector<bool> marked(step_.operators.size());
    for (int round = 0; round <= kIsolationRounds && failed.unplaced > 0; ++round) {
      for (const Visit& visit : failed.visits) {
        for (int64_t at = 0; !visit.offset && at < visit.used.length; ++at) {
          marked[(visit.used.first + at) % marked.size()] = true;
        }
      }
      std::vector<int64_t> isolated;
      for (int64_t op = 0; op < std::ssize(marked); ++op) {
        if (marked[op] || round == kIsolationRounds) {
          isolated.push_back(op);
        }
      }
      std::optional<Candidate> candidate =
          attempt(Gaps(step_, arena_.part_sizes, isolated), isolated);
      if (!candidate) {
        return;
      }
      consider(*candidate);
      failed = std::move(*candidate);
    }
  }

  // Nothing if the lower tiers are too small.
  std::optional<Candidate> attempt(const Gaps& gaps, std::span<const int64_t> isolated) {
    std::optional<Plan> plan =
        synchronous_ ? find_synchronous_plan(gaps) : find_plan(gaps, tuning_);
    if (!plan) {
      return std::nullopt;
    }
    std::vector<Visit> visits = visits_of(gaps, *plan);
    if (!synchronous_) {
      time_visits(gaps, *plan, visits);
    }
    const size_t repacks = std::min(kRepackEffort / (visits.size() + gaps.count), kMostRepacks);
    pack(gaps, arena_, isolated, 1 + repacks, visits);
    plan =
        synchronous_ ? commit_synchronously(std::move(*plan)) : commit_moves(gaps, *plan, visits);
    const uint64_t unplaced = unplaced_bytes(visits);
    const Time cost = cost_of(gaps, *plan);
    return Candidate{std::move(*plan), std::move(visits), unplaced, cost};
  }

  // Returns whether it is the best so far.
  bool consider(const Candidate& candidate) {
    const bool better = !best_ || std::pair(candidate.unplaced, candidate.cost) <
                                      std::pair(best_->unplaced, best_->cost);
    if (better) {
      best_ = candidate;
    }
    return better;
  }

  const Step& step_;
  const Arena& arena_;
  bool synchronous_;
  std::optional<Tuning> tuning_;
  std::optional<Candidate> best_;
};

}  // namespace

std::optional<uint64_t> Layout::offset_of(uint32_t block, uint32_t op) const {
  if (block >= stays.size() || stays[block].empty()) {
    return std::nullopt;
  }
  // Before the block's first stay, only its last can still be going on.
  const std::vector<Stay>& own = stays[block];
  const auto next = std::ranges::upper_bound(own, op, {}, &Stay::first);
  const Stay& stay = next == own.begin() ? own.back() : *std::prev(next);
  const uint32_t age = op + (next == own.begin() ? operators : 0) - stay.first;
  return age < stay.length ? std::optional(stay.offset) : std::nullopt;
}

Layout make_layout(const Step& step, std::span<const Extent> fixed, bool synchronous) {
  check_runnable(step);
  const Arena arena(step.tiers[0].budget, fixed);
  Step within = step;
  within.tiers[0].budget = std::reduce(arena.part_sizes.begin(), arena.part_sizes.end());
  Candidate best = LayoutSearch(within, arena, synchronous).run();
  Layout layout{std::move(best.plan), std::vector<std::vector<Stay>>(step.blocks.size()),
                static_cast<uint32_t>(step.operators.size())};
  for (const Visit& visit : best.visits) {
    if (visit.offset) {
      const Range held = visit.held(layout.operators);
      layout.stays[visit.block].push_back(
          {static_cast<uint32_t>(held.first), static_cast<uint32_t>(held.length), *visit.offset});
    }
  }
  for (std::vector<Stay>& own : layout.stays) {
    std::ranges::sort(own, {}, &Stay::first);
  }
  return layout;
}

}  // namespace fam::plan
