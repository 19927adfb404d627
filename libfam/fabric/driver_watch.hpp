// SPDX-License-Identifier: MIT
// A window's faults in a guest, from the driver's events.
#pragma once

#include "fabric/attachment.hpp"

namespace fam::fabric {

// `file` is the window's, and must outlive the result.
std::unique_ptr<FaultWatch> watch_by_events(std::unique_ptr<Subscription> events, int file,
                                            uint64_t window);

}  // namespace fam::fabric
