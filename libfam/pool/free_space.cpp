// SPDX-License-Identifier: MIT
#include "pool/free_space.hpp"

#include <algorithm>

namespace fam::pool {

FreeSpace::FreeSpace(uint64_t size) : free_{{0, size}}, largest_(size) {}

Run FreeSpace::take(uint64_t size) {
  const Run run = best_fit(size);
  take(run);
  return run;
}

std::vector<Run> FreeSpace::take_scattered(uint64_t size) {
  std::vector<Run> runs;
  try {
    while (size > 0) {
      runs.reserve(runs.size() + 1);
      const Run piece = next_piece(size);
      take(piece);
      size -= piece.size;
      if (!runs.empty() && runs.back().end() == piece.offset) {
        runs.back().size += piece.size;
        --taken_;
      } else {
        runs.push_back(piece);
      }
    }
  } catch (...) {
    for (const Run run : runs) {
      give(run);
    }
    throw;
  }
  return runs;
}

void FreeSpace::give(Run run) noexcept {
  auto next = std::ranges::upper_bound(free_, run.offset, {}, &Run::offset);
  if (next != free_.end() && next->offset == run.end()) {
    run.size += next->size;
    next = free_.erase(next);
  }
  if (next != free_.begin() && std::prev(next)->end() == run.offset) {
    --next;
    next->size += run.size;
  } else {
    next = free_.insert(next, run);
  }
  largest_ = std::max(largest_, next->size);
  --taken_;
}

Run FreeSpace::best_fit(uint64_t size) const {
  Run best{0, UINT64_MAX};
  for (const Run run : free_) {
    if (run.size >= size && run.size < best.size) {
      best = run;
    }
  }
  return {best.offset, size};
}

Run FreeSpace::next_piece(uint64_t wanted) const {
  if (wanted >= kHugePageSize) {
    for (const Run run : free_) {
      const uint64_t start = base::round_up(run.offset, kHugePageSize);
      if (start + kHugePageSize <= run.end()) {
        return {start, std::min(wanted, run.end() - start) / kHugePageSize * kHugePageSize};
      }
    }
  }
  return best_fit(std::min(wanted, largest_));
}

void FreeSpace::take(Run run) {
  // Free runs are separated by taken ones, which bounds their number.
  if (free_.capacity() < taken_ + 2) {
    free_.reserve(2 * (taken_ + 2));
  }
  auto holder = std::prev(std::ranges::upper_bound(free_, run.offset, {}, &Run::offset));
  const Run after{run.end(), holder->end() - run.end()};
  holder->size = run.offset - holder->offset;
  holder = holder->size == 0 ? free_.erase(holder) : std::next(holder);
  if (after.size > 0) {
    free_.insert(holder, after);
  }
  largest_ = free_.empty() ? 0 : std::ranges::max(free_, {}, &Run::size).size;
  ++taken_;
}

}  // namespace fam::pool
