// SPDX-License-Identifier: MIT
// The end of a pool's tiers, with its buffers left in place.
#pragma once

#include "pool/residency.hpp"

namespace fam::pool::host {

// Turns every slab into ordinary memory, and retires the tiers. Waits. Throws Unreachable.
void dissolve(Residency& residency);

}  // namespace fam::pool::host
