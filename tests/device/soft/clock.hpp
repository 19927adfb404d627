// SPDX-License-Identifier: MIT
// Vector clocks, which say what work is ordered after what.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace fam::soft {

// One piece of work: its stream's slot, and its number there, from 1. Tick{} precedes everything.
struct Tick {
  size_t slot = 0;
  uint64_t number = 0;

  bool operator==(const Tick&) const = default;
};

// A set of work that holds, with each piece, all that the piece is ordered after.
class Clock {
 public:
  [[nodiscard]] size_t slots() const { return numbers_.size(); }
  [[nodiscard]] Tick last(size_t slot) const { return {slot, slot < slots() ? numbers_[slot] : 0}; }
  [[nodiscard]] bool covers(Tick tick) const { return tick.number <= last(tick.slot).number; }
  [[nodiscard]] bool covers(const Clock& other) const {
    for (size_t slot = 0; slot < other.slots(); ++slot) {
      if (!covers(other.last(slot))) {
        return false;
      }
    }
    return true;
  }

  Tick advance(size_t slot) {
    numbers_.resize(std::max(slots(), slot + 1));
    return {slot, ++numbers_[slot]};
  }

  void join(const Clock& other) {
    numbers_.resize(std::max(slots(), other.slots()));
    for (size_t slot = 0; slot < other.slots(); ++slot) {
      numbers_[slot] = std::max(numbers_[slot], other.numbers_[slot]);
    }
  }

 private:
  std::vector<uint64_t> numbers_;
};

}  // namespace fam::soft
