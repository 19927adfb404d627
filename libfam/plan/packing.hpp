// SPDX-License-Identifier: MIT
// Offsets for visits.
#pragma once

#include <span>
#include <vector>

#include "plan/occupancy.hpp"
#include "plan/visits.hpp"

namespace fam::plan {

// Tier 0's range.
struct Arena {
  Arena(uint64_t budget, std::span<const Extent> taken);

  uint64_t size;
  ExtentSet fixed;
  std::vector<Extent> parts;         // what lies between the fixed extents, largest first
  std::vector<uint64_t> part_sizes;  // in the same order; a single 0 if there is no part
};

// Gives each visit an offset, such that no two hold the same bytes at once. It shortens a lead or
// a trail where it must, and leaves a visit without an offset where that does not help. `isolated`
// is as in Gaps, and the packing starts afresh up to `attempts` times.
void pack(const Gaps& gaps, const Arena& arena, std::span<const int64_t> isolated, size_t attempts,
          std::vector<Visit>& visits);

// The bytes of the visits that have no offset.
uint64_t unplaced_bytes(std::span<const Visit> visits);

}  // namespace fam::plan
