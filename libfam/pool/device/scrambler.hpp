// SPDX-License-Identifier: MIT
// Debug mode: moves all that may move, so that a pointer which was kept points into the quarantine.
#pragma once

#include "pool/core.hpp"
#include "pool/device/quarantine.hpp"

namespace fam::pool::device {

// Before an operator. Both block, and throw base::Error if something wrote through such a pointer.
void scramble(Core& core, Quarantine& quarantine);
// Checks and lets go of what is above that share of each tier.
void verify(const Core& core, Quarantine& quarantine, double share = 0);

}  // namespace fam::pool::device
