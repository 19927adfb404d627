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
      try {
        SlabMapping::of(slab).dissolve();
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
    if (slabs.empty() && !tier.retired()) {
      tier.retire();
    }
  }
  if (failure) {
    throw Unreachable(*failure);
  }
}

}  // namespace fam::pool::host
