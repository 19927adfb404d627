// SPDX-License-Identifier: MIT
// Takes stores that fault to their gate.
#pragma once

namespace fam::pool::host {

// Call it before a slab is made read-only. Throws base::Error.
void install_fault_handler();

}  // namespace fam::pool::host
