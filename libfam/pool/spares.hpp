// SPDX-License-Identifier: MIT
// Freed slabs that stay mapped in tier 0, so that an allocation of their size costs nothing.
#pragma once

#include "pool/slab.hpp"

namespace fam::pool {

class Spares {
 public:
  // Takes it out of its list, unless there is no memory to index it.
  bool keep(Slab& slab, std::list<Slab>& from) noexcept;
  // Puts one of that size at the end of the list, or gives null.
  Slab* reuse(uint64_t size, std::list<Slab>& into);
  // False if there is none.
  bool drop_oldest() noexcept;
  // After each step. Drops those that the last steps had no use for.
  void age() noexcept;

  [[nodiscard]] std::list<Slab>& all() { return slabs_; }

 private:
  std::list<Slab> slabs_;  // oldest first
  std::multimap<uint64_t, Slab*> by_size_;
  uint64_t age_ = 0;
};

}  // namespace fam::pool
