// SPDX-License-Identifier: MIT
#include "pool/arena.hpp"

#include <algorithm>
#include <deque>

#include "pool/slab.hpp"

namespace fam::pool {

Arena::Occupants::const_iterator Arena::first_after(uint64_t offset) const {
  const auto next = occupants_.upper_bound(offset);
  if (next != occupants_.begin()) {
    if (const auto last = std::prev(next); last->first + last->second->size() > offset) {
      return last;
    }
  }
  return next;
}

std::vector<Placement*> Arena::occupants_of(Run run) const {
  std::vector<Placement*> found;
  for (auto next = first_after(run.offset); next != occupants_.end() && next->first < run.end();
       ++next) {
    found.push_back(next->second);
  }
  return found;
}

std::optional<Run> Arena::find_free(uint64_t size, Zone zone) const {
  std::optional<Run> best;
  uint64_t least = UINT64_MAX;
  const std::span<const Run> runs = space_.runs();
  for (auto run = std::ranges::upper_bound(runs, zone.begin, {}, &Run::end);
       run != runs.end() && run->offset < zone.end && least != size; ++run) {
    const uint64_t begin = std::max(run->offset, zone.begin);
    const uint64_t end = std::min(run->end(), zone.end);
    if (end - begin >= size && zone.from_top) {
      best = {end - size, size};
    } else if (end - begin >= size && end - begin < least) {
      best = {begin, size};
      least = end - begin;
    }
  }
  return best;
}

// A window of that size slides from one occupant's end to the next one's.
std::optional<Run> Arena::find_victims(uint64_t size, Zone zone, const Rank& rank) const {
  struct Inside {
    uint64_t end;
    uint64_t rank;
  };
  std::deque<Inside> least;  // in the window, with rising ranks
  std::optional<Run> best;
  std::pair<uint64_t, uint64_t> best_merit;
  uint64_t bytes = 0;
  auto first = first_after(zone.begin);
  auto next = first;
  for (Run window{zone.begin, size}; window.end() <= std::min(zone.end, size_); ++first) {
    for (; next != occupants_.end() && next->first < window.end(); ++next) {
      const uint64_t readiness = rank(*next->second);
      while (!least.empty() && least.back().rank >= readiness) {
        least.pop_back();
      }
      least.push_back({next->first + next->second->size(), readiness});
      bytes += next->second->size();
    }
    if (least.empty()) {
      return window;
    }
    const std::pair merit(least.front().rank, UINT64_MAX - bytes);
    if (merit.first > 0 &&
        (!best || merit > best_merit || (zone.from_top && merit == best_merit))) {
      best = window;
      best_merit = merit;
    }
    window.offset = first->first + first->second->size();
    bytes -= first->second->size();
    if (least.front().end == window.offset) {
      least.pop_front();
    }
  }
  return best;
}

uint64_t Arena::widest_gap(std::span<Slab* const> slabs) const {
  auto next = slabs.begin();
  uint64_t largest = 0;
  uint64_t begin = 0;
  for (const auto& [offset, occupant] : occupants_) {
    const bool is_listed = next != slabs.end() && (*next)->home.get() == occupant;
    next += is_listed ? 1 : 0;
    if (is_listed || occupant->slab == nullptr || occupant->slab->pinned()) {
      largest = std::max(largest, offset - begin);
      begin = offset + occupant->size();
    }
  }
  return std::max(largest, size_ - begin);
}

void Arena::enter(Run run, Placement& placement) {
  const auto entered = occupants_.emplace(run.offset, &placement).first;
  try {
    space_.take(run);
  } catch (...) {
    occupants_.erase(entered);
    throw;
  }
}

void Arena::leave(Run run) noexcept {
  occupants_.erase(run.offset);
  space_.give(run);
}

}  // namespace fam::pool
