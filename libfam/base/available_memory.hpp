// SPDX-License-Identifier: MIT
// How much more memory this process can take before the kernel has to kill something.
#pragma once

#include <cstdint>

namespace fam::base {

// The least of the machine's, and of what the limit of each enclosing cgroup of version 2 leaves.
// Page cache counts as available.
uint64_t available_memory();

}  // namespace fam::base
