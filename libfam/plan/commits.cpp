// SPDX-License-Identifier: MIT
#include "plan/commits.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "plan/planner.hpp"

namespace fam::plan {
namespace {

// `later` cannot begin before `earlier` has ended: it takes some of its bytes, or is the same
// block's.
struct Handover {
  uint32_t earlier;
  uint32_t later;
};

// Goes round the step twice, so that the first visits find the last ones of the step before.
std::vector<Handover> handovers_of(const std::vector<Visit>& visits, int64_t count) {
  std::vector<Handover> handovers;
  std::vector<uint32_t> order(visits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](uint32_t index) { return visits[index].held(count).first; });
  std::map<uint64_t, uint32_t> owners{{0, kNone}};  // each holds the bytes up to the next key
  const auto split = [&](uint64_t offset) {
    return owners.try_emplace(offset, std::prev(owners.upper_bound(offset))->second).first;
  };
  for (int round = 0; round < 2; ++round) {
    handovers.clear();
    for (const uint32_t index : order) {
      const Visit& visit = visits[index];
      handovers.push_back({visit.previous, index});
      if (visit.offset) {
        const auto first = split(*visit.offset);
        const auto end = split(*visit.offset + visit.size);
        for (auto owner = first; owner != end; ++owner) {
          handovers.push_back({owner->second, index});
        }
        first->second = index;
        owners.erase(std::next(first), end);
      }
    }
  }
  return handovers;
}

// The operators between the two visits.
int64_t slack_of(const std::vector<Visit>& visits, Handover handover, int64_t count) {
  const Range earlier = visits[handover.earlier].held(count);
  return wrap(visits[handover.later].held(count).first - earlier.first - earlier.length, count);
}

// A commit can only stall, so each comes as late as it can.
void lengthen_trails(std::span<const Handover> handovers, int64_t count,
                     std::vector<Visit>& visits) {
  std::vector<int64_t> slacks(visits.size(), count);
  for (const Handover& handover : handovers) {
    slacks[handover.earlier] =
        std::min(slacks[handover.earlier], slack_of(visits, handover, count));
  }
  for (size_t index = 0; index < visits.size(); ++index) {
    visits[index].trail = std::min(visits[index].trail + slacks[index], visits[index].most_trail);
  }
}

std::vector<Move> timed_moves(const Plan& plan, const std::vector<Visit>& visits, int64_t count) {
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
      move.needed_by = move.after + visit.trail;
      for (const int32_t write_back : move.waits_for) {
        moves[write_back].needed_by = move.needed_by;
      }
    }
  }
  return moves;
}

// Puts the moves in the order of their starts, and returns where each went. Of those that start
// together the most urgent go first, but evictions before fetches, whose waits would hold them up.
std::vector<int32_t> sort_moves(std::vector<Move>& moves) {
  std::vector<uint32_t> order(moves.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](uint32_t index) {
    const Move& move = moves[index];
    return std::tuple(move.after, move.kind == MoveKind::kFetch, move.needed_by);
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
  lengthen_trails(handovers, gaps.count, visits);
  Plan timed{.moves = timed_moves(plan, visits, gaps.count), .excess = plan.excess};
  const std::vector<int32_t> places = sort_moves(timed.moves);
  for (const Handover& handover : handovers) {
    const uint32_t eviction = visits[handover.earlier].eviction;
    const uint32_t fetch = visits[handover.later].fetch;
    // An eviction that an earlier operator has committed needs no naming.
    if (eviction != kNone && fetch != kNone && slack_of(visits, handover, gaps.count) == 0) {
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
