// SPDX-License-Identifier: MIT
// How long kernels take in virtual time. The figures are roughly an H100's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "driver.hpp"

namespace fam::softgpu {

// The least nanoseconds that so many operations of a matrix product take.
inline int64_t product_duration(int64_t operations) { return operations / 450'000; }

// The same for so many bytes over the link to the host.
inline int64_t link_duration(size_t bytes) { return static_cast<int64_t>(bytes / 50); }

// The launch, and then the longer of `least` and the time that the memory takes.
inline int64_t kernel_duration(std::span<const soft::Access> accesses, int64_t least = 0) {
  size_t bytes = 0;
  for (const soft::Access& access : accesses) {
    bytes += access.size;
  }
  return 2000 + std::max(least, static_cast<int64_t>(bytes / 3000));
}

}  // namespace fam::softgpu
