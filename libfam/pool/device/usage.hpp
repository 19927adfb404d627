// SPDX-License-Identifier: MIT
// What a pool holds on the device, as a framework's own allocator would count it.
#pragma once

#include <algorithm>
#include <cstdint>

namespace fam::pool::device {

struct Gauge {
  void add(uint64_t amount) noexcept {
    added += amount;
    peak = std::max(peak, current += amount);
  }
  void remove(uint64_t amount) noexcept {
    removed += amount;
    current -= amount;
  }

  uint64_t current = 0;
  uint64_t peak = 0;
  uint64_t added = 0;
  uint64_t removed = 0;
};

struct Usage {
  Gauge buffers;  // that lie on the device
  Gauge buffer_bytes;
  Gauge backed_bytes;
};

}  // namespace fam::pool::device
