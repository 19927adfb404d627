// SPDX-License-Identifier: MIT
// What libfam's own services need of a window beyond the public API.
#pragma once

#include <libfam.h>

#include <memory>

#include "fabric/fault_watch.hpp"

namespace fam::fabric {

// A descriptor of the window's memory, to map parts of it at other addresses with MAP_SHARED,
// under a Remapping (gate.hpp). The handle owns it until it is closed. Throws base::Error.
int window_file(fam_window* window);

// Of that memory. A handle can have one, which must end before it is closed.
std::unique_ptr<FaultWatch> watch_faults(fam_window* window);

}  // namespace fam::fabric
