// SPDX-License-Identifier: MIT
#include "step/stopwatch.hpp"

#include <algorithm>

namespace fam::step {

using plan::Nanos;

void Stopwatch::end_operator(std::optional<Nanos> clock) noexcept {
  if (!durations_.empty() && clock && began_) {
    durations_.back() = std::max(*clock - *began_, Nanos{0});
  }
  began_ = clock;
}

void Stopwatch::lap(std::optional<Nanos> clock, std::optional<Nanos> expected) noexcept {
  end_operator(clock);
  try {
    if (durations_.size() < plan::kMaxOperators) {
      durations_.push_back(expected);
    }
  } catch (const std::bad_alloc&) {
    // ignored: stop() finds one missing
  }
}

bool Stopwatch::stop(std::optional<Nanos> clock, Trace* trace) noexcept {
  end_operator(clock);
  const bool whole = trace != nullptr && trace->operators.size() == durations_.size() &&
                     std::ranges::all_of(durations_, &std::optional<Nanos>::has_value);
  for (size_t op = 0; whole && op < durations_.size(); ++op) {
    trace->operators[op].duration = *durations_[op];
  }
  durations_.clear();
  return whole;
}

}  // namespace fam::step
