// SPDX-License-Identifier: MIT
// A range of offsets in which each placement is contiguous: which lies where, and what is free.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "pool/free_space.hpp"
#include "pool/tier.hpp"

namespace fam::pool {

class Arena {
 public:
  using Occupants = std::map<uint64_t, Placement*>;  // by offset
  // How readily an occupant leaves, or 0 if it cannot.
  using Rank = std::function<uint64_t(const Placement&)>;

  explicit Arena(uint64_t size) : size_(size), space_(size) {}

  [[nodiscard]] uint64_t size() const { return size_; }
  [[nodiscard]] const Occupants& occupants() const { return occupants_; }
  [[nodiscard]] std::span<const Run> free_runs() const { return space_.runs(); }
  [[nodiscard]] uint64_t largest_free() const { return space_.largest(); }
  // The first that ends after the offset.
  [[nodiscard]] Occupants::const_iterator first_after(uint64_t offset) const;
  [[nodiscard]] std::vector<Placement*> occupants_of(Run run) const;

  // The best fit in the zone, or the highest.
  [[nodiscard]] std::optional<Run> find_free(uint64_t size, Zone zone) const;
  // The run in the zone whose least ready occupant is the readiest, and of those the one that
  // displaces the fewest bytes. The time is linear in the zone's occupants.
  [[nodiscard]] std::optional<Run> find_victims(uint64_t size, Zone zone, const Rank& rank) const;

  // The most bytes in a row between the slabs, which are in the order of their offsets, and all
  // that cannot move.
  [[nodiscard]] uint64_t widest_gap(std::span<Slab* const> slabs) const;

  // The run is free.
  void enter(Run run, Placement& placement);
  void leave(Run run) noexcept;

 private:
  uint64_t size_;
  FreeSpace space_;
  Occupants occupants_;
};

}  // namespace fam::pool
