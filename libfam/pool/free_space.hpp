// SPDX-License-Identifier: MIT
// The unused parts of a tier or of a shared slab.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/size.hpp"

namespace fam::pool {

inline constexpr uint64_t kHugePageSize = 2 * base::kMiB;

struct Run {
  uint64_t offset = 0;
  uint64_t size = 0;

  [[nodiscard]] uint64_t end() const { return offset + size; }
};

class FreeSpace {
 public:
  explicit FreeSpace(uint64_t size);

  [[nodiscard]] uint64_t largest() const { return largest_; }
  [[nodiscard]] std::span<const Run> runs() const { return free_; }

  // The best fit for at most largest() bytes.
  Run take(uint64_t size);
  // A run that is free.
  void take(Run run);
  // Any size up to the sum of runs(), in few runs. Whole huge pages come first, so that they
  // can be mapped as such.
  std::vector<Run> take_scattered(uint64_t size);
  // A run exactly as it was taken.
  void give(Run run) noexcept;

 private:
  [[nodiscard]] Run best_fit(uint64_t size) const;
  [[nodiscard]] Run next_piece(uint64_t wanted) const;

  std::vector<Run> free_;  // in order, never adjacent, and with capacity for every give()
  size_t taken_ = 0;
  uint64_t largest_ = 0;
};

}  // namespace fam::pool
