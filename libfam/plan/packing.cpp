// SPDX-License-Identifier: MIT
#include "plan/packing.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

namespace fam::plan {
namespace {

// An isolated operator's operands have tier 0 to themselves, so each only needs the right part.
void place_isolated(const Gaps& gaps, const Arena& arena, std::span<const int64_t> isolated,
                    std::vector<Visit>& visits) {
  std::vector<std::vector<Visit*>> by_operator(isolated.size());
  for (Visit& visit : visits) {
    const auto op = std::ranges::lower_bound(isolated, visit.used.first);
    if (op != isolated.end() && *op == visit.used.first) {
      by_operator[op - isolated.begin()].push_back(&visit);
    }
  }
  for (const std::vector<Visit*>& operands : by_operator) {
    std::vector<Use> uses;
    uses.reserve(operands.size());
    for (const Visit* visit : operands) {
      uses.push_back({visit->block});
    }
    if (const auto parts = fit_in_parts(gaps.step, uses, arena.part_sizes)) {
      std::vector<uint64_t> filled(operands.size());
      for (size_t index = 0; index < operands.size(); ++index) {
        const size_t part = (*parts)[index];
        Visit& visit = *operands[index];
        visit.lead = visit.trail = 0;
        visit.offset = arena.parts[part].offset + filled[part];
        filled[part] += visit.size;
      }
    }
  }
}

// A late fetch costs its own time at most, but an early commit waits for the link's whole queue.
// So the lead gives way first.
void place(const Occupancy& occupancy, int64_t count, Visit& visit) {
  const auto fits = [&] {
    visit.offset = occupancy.first_fit(visit.held(count), visit.size);
    return visit.offset.has_value();
  };
  if (fits()) {
    return;
  }
  for (int64_t* margin : {&visit.lead, &visit.trail}) {
    int64_t too_long = std::exchange(*margin, 0);
    if (too_long > 0 && fits()) {
      for (int64_t enough = 0; enough + 1 < too_long;) {
        *margin = std::midpoint(enough, too_long);
        (fits() ? enough : too_long) = *margin;
      }
      *margin = too_long - 1;
      fits();
      return;
    }
  }
}

void place_in_order(const Gaps& gaps, const Arena& arena, std::span<const uint32_t> order,
                    std::vector<Visit>& visits) {
  Occupancy occupancy(gaps.count, arena.size, arena.fixed);
  for (const uint32_t index : order) {
    Visit& visit = visits[index];
    if (!visit.offset) {
      place(occupancy, gaps.count, visit);
    }
    if (visit.offset) {
      occupancy.take(visit.held(gaps.count), {*visit.offset, visit.size});
    }
  }
}

}  // namespace

Arena::Arena(uint64_t budget, std::span<const Extent> taken) : size(budget) {
  std::vector<Extent> sorted(taken.begin(), taken.end());
  std::ranges::sort(sorted, {}, &Extent::offset);
  for (const Extent& extent : sorted) {
    if (extent.size > 0 && extent.offset < size) {
      fixed.add({extent.offset, std::min(extent.size, size - extent.offset)});
    }
  }
  parts = fixed.complement(size);
  std::ranges::stable_sort(parts, std::greater{}, &Extent::size);
  part_sizes.resize(std::max<size_t>(parts.size(), 1));
  std::ranges::transform(parts, part_sizes.begin(), &Extent::size);
}

void pack(const Gaps& gaps, const Arena& arena, std::span<const int64_t> isolated, size_t attempts,
          std::vector<Visit>& visits) {
  place_isolated(gaps, arena, isolated, visits);
  const std::vector<Visit> wanted = visits;
  std::vector<uint32_t> order(visits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](uint32_t index) {
    const Visit& visit = wanted[index];
    const int64_t length = visit.held(gaps.count).length;
    return std::tuple(length == gaps.count, visit.size, length);
  });
  for (size_t attempt = 0; attempt < attempts; ++attempt) {
    std::ranges::stable_partition(order,
                                  [&](uint32_t index) { return wanted[index].offset.has_value(); });
    std::vector<Visit> packed = wanted;
    place_in_order(gaps, arena, order, packed);
    // What found no place goes first next time.
    std::ranges::stable_partition(order, [&](uint32_t index) { return !packed[index].offset; });
    if (attempt == 0 || unplaced_bytes(packed) < unplaced_bytes(visits)) {
      visits = std::move(packed);
    }
    if (unplaced_bytes(visits) == 0) {
      break;
    }
  }
}

uint64_t unplaced_bytes(std::span<const Visit> visits) {
  uint64_t bytes = 0;
  for (const Visit& visit : visits) {
    bytes += visit.offset ? 0 : visit.size;
  }
  return bytes;
}

}  // namespace fam::plan
