// SPDX-License-Identifier: MIT
#include "plan/commits.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "plan/launches.hpp"
#include "plan/planner.hpp"

namespace fam::plan {
namespace {

// The operators between the two visits.
int64_t slack_of(const std::vector<Visit>& visits, Handover handover) {
  return handover.distance - visits[handover.earlier].trail - visits[handover.later].lead;
}

// Leads follow the launches. A commit can only stall, so each comes as late as it can.
void fit_visits(std::span<const Handover> handovers, std::span<const Launch> launches,
                std::vector<Visit>& visits) {
  for (Visit& visit : visits) {
    visit.lead = visit.fetch == kNone ? 0 : std::min(launches[visit.fetch].shift, visit.most_lead);
    visit.trail = visit.most_trail;
  }
  for (const Handover& handover : handovers) {
    visits[handover.earlier].trail += std::min<int64_t>(slack_of(visits, handover), 0);
  }
}

std::vector<Move> timed_moves(const Plan& plan, const std::vector<Visit>& visits,
                              std::span<const Launch> launches, int64_t count) {
  std::vector<Move> moves = plan.moves;
  for (const Visit& visit : visits) {
    if (visit.fetch != kNone) {
      Move& move = moves[visit.fetch];
      move.after = visit.held(count).first;
      move.needed_by = move.after + visit.lead;
      move.waits_for.clear();
    }
    if (visit.eviction != kNone) {
      Move& move = moves[visit.eviction];
      const int64_t delay = std::min(launches[visit.eviction].shift, visit.trail);
      move.after = (move.after + delay) % count;
      move.needed_by = move.after + visit.trail - delay;
      for (const int32_t write_back : move.waits_for) {
        moves[write_back].needed_by = move.needed_by;
      }
    }
  }
  return moves;
}

// Puts the moves in the order of their starts, and returns where each went. Evictions go before
// fetches, whose waits would hold them up.
std::vector<int32_t> sort_moves(std::span<const Launch> launches, std::vector<Move>& moves) {
  std::vector<uint32_t> order(moves.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](uint32_t index) {
    const Move& move = moves[index];
    return std::tuple(move.after, move.kind == MoveKind::kFetch, launches[index].turn);
  });
  std::vector<int32_t> places(moves.size());
  std::vector<Move> sorted;
  sorted.reserve(moves.size());
  for (const uint32_t index : order) {
    places[index] = static_cast<int32_t>(sorted.size());
    sorted.push_back(std::move(moves[index]));
  }
  for (Move& move : sorted) {
    for (int32_t& other : move.waits_for) {
      other = places[other];
    }
  }
  moves = std::move(sorted);
  return places;
}

}  // namespace

Plan commit_moves(const Gaps& gaps, const Plan& plan, std::vector<Visit>& visits) {
  const std::vector<Handover> handovers = handovers_of(visits, gaps.count);
  const std::vector<Launch> launches = schedule_launches(gaps, plan, visits, handovers);
  fit_visits(handovers, launches, visits);
  Plan timed{.moves = timed_moves(plan, visits, launches, gaps.count), .excess = plan.excess};
  const std::vector<int32_t> places = sort_moves(launches, timed.moves);
  for (const Handover& handover : handovers) {
    const uint32_t eviction = visits[handover.earlier].eviction;
    const uint32_t fetch = visits[handover.later].fetch;
    // An eviction that an earlier operator has committed needs no naming.
    if (eviction != kNone && fetch != kNone && slack_of(visits, handover) == 0) {
      const Move& awaited = timed.moves[places[eviction]];
      const auto shift = static_cast<int32_t>(awaited.needed_by < gaps.count ? 0 : places.size());
      std::vector<int32_t>& waits = timed.moves[places[fetch]].waits_for;
      for (const int32_t write_back : awaited.waits_for) {
        waits.push_back(write_back - shift);
      }
      waits.push_back(places[eviction] - shift);
    }
  }
  for (Move& move : timed.moves) {
    std::ranges::sort(move.waits_for);
    move.waits_for.erase(std::ranges::unique(move.waits_for).begin(), move.waits_for.end());
  }
  timed.start = places_after(gaps, timed, plan.start);
  return timed;
}

Plan commit_synchronously(Plan plan) {
  std::vector<int32_t> pending;
  for (int32_t index = 0; index < std::ssize(plan.moves); ++index) {
    Move& move = plan.moves[index];
    if (index > 0 && plan.moves[index - 1].after != move.after) {
      pending = {index - 1};
    }
    if (move.kind == MoveKind::kFetch) {
      move.waits_for = std::exchange(pending, {});
    }
    pending.push_back(index);
  }
  return plan;
}

}  // namespace fam::plan
