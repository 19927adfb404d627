// SPDX-License-Identifier: MIT
#include "pool/spares.hpp"

namespace fam::pool {
namespace {

// Each takes mappings, of which a process has few.
constexpr size_t kMaxSpares = 8192;
// Shapes that alternate find their slabs again.
constexpr uint64_t kSpareSteps = 4;

}  // namespace

bool Spares::keep(Slab& slab, std::list<Slab>& from) noexcept {
  try {
    slab.among_spares = by_size_.emplace(slab.size, &slab);
  } catch (const std::bad_alloc&) {
    return false;
  }
  slab.spare_since = age_;
  slabs_.splice(slabs_.end(), from, slab.self);
  slab.tier().set_aside(slab.size);
  if (slabs_.size() > kMaxSpares) {
    drop_oldest();
  }
  return true;
}

// The newest, which is the likeliest to be in the caches.
Slab* Spares::reuse(uint64_t size, std::list<Slab>& into) {
  const auto [oldest, end] = by_size_.equal_range(size);
  if (oldest == end) {
    return nullptr;
  }
  const auto found = std::prev(end);
  Slab& slab = *found->second;
  slab.mapping->open_for_stores();
  by_size_.erase(found);
  into.splice(into.end(), slabs_, slab.self);
  slab.tier().take_back(size);
  slab.freed = false;
  return &slab;
}

bool Spares::drop_oldest() noexcept {
  if (slabs_.empty()) {
    return false;
  }
  Tier& tier = slabs_.front().tier();
  const uint64_t size = slabs_.front().size;
  by_size_.erase(slabs_.front().among_spares);
  slabs_.pop_front();
  tier.take_back(size);
  return true;
}

void Spares::age() noexcept {
  ++age_;
  while (!slabs_.empty() && slabs_.front().spare_since + kSpareSteps < age_) {
    drop_oldest();
  }
}

}  // namespace fam::pool
