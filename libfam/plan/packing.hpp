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

// The order in which visits choose their places. Large ones go before small ones.
struct PackingOrder {
  // A visit that is mostly lead and trail can make do with less, so the others may go first.
  bool rigid_first = false;
  bool by_length = false;  // among visits of one size; else by their start
};

// Places visits first fit, such that no two are used in the same bytes at once. Leads and trails
// are wishes, which it shortens or overlaps where it must.
class Packer {
 public:
  // `arena` outlives this. `isolated` is as in Gaps.
  Packer(const Gaps& gaps, const Arena& arena, std::span<const int64_t> isolated,
         std::vector<Visit> visits, PackingOrder order);

  // Those that find no place have no offset, and go first in the next call.
  std::vector<Visit> pack();

 private:
  const Arena& arena_;
  int64_t count_;  // of operators
  std::vector<Visit> wanted_;
  std::vector<uint32_t> order_;
};

// The bytes of the visits that have no offset.
uint64_t unplaced_bytes(std::span<const Visit> visits);

}  // namespace fam::plan
