// SPDX-License-Identifier: MIT
#include "pool/host/dissolve.hpp"

#include <optional>

#include "pool/host/slab_mapping.hpp"

namespace fam::pool::host {

void dissolve(Residency& residency) {
  constexpr uint64_t kTrimEvery = 64 * base::kMiB;
  while (residency.in_flight() > 0) {
    residency.wait();
  }
  residency.trim();
  // As many as it can, so that one lost tier takes no other's buffers with it.
  std::optional<Unreachable> failure;
  uint64_t copied = 0;
  for (uint32_t index = 0; index < residency.tier_count(); ++index) {
    residency.set_closed(index, true);
    std::list<Slab>& slabs = residency.level(index).slabs;
    MappedTier& tier = MappedTier::of(residency.tier(index));
    for (auto next = slabs.begin(); next != slabs.end();) {
      Slab& slab = *next++;
      SlabMapping& mapping = SlabMapping::of(slab);
      try {
        if (!tier.directory().empty()) {
          mapping.open_for_stores();
          mapping.keep(residency.detach(slab));
          continue;
        }
        mapping.dissolve();
      } catch (const base::Error& error) {
        failure.emplace(error, slab);
        continue;
      }
      residency.detach(slab);
      // Or a tier of ordinary memory would be held twice.
      if (copied += slab.size; copied >= kTrimEvery) {
        copied = 0;
        tier.trim();
      }
    }
    if (!tier.retired()) {
      tier.end_transfers();
    }
    retire_empty_tiers(residency);
  }
  if (failure) {
    throw Unreachable(*failure);
  }
}

void retire_empty_tiers(Residency& residency) noexcept {
  for (uint32_t index = 0; index < residency.tier_count(); ++index) {
    MappedTier& tier = MappedTier::of(residency.tier(index));
    if (residency.level(index).closed && tier.used() == 0 && !tier.retired()) {
      tier.retire();
    }
  }
}

}  // namespace fam::pool::host
