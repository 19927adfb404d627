// SPDX-License-Identifier: MIT
// The host's pages behind the software GPU's memory.
#pragma once

#include "device/soft/range.hpp"

namespace fam::soft::pages {

// They take RAM only once they are written. Refuses if the host has no addresses left.
Range allocate(uint64_t size, uint64_t alignment);
void release(Range range);

void poison(Range range);
// The same for pages from allocate(), of which a large range then takes no RAM.
void discard(Range range);

bool are_mapped(Range range);
uint64_t page_size();

}  // namespace fam::soft::pages
