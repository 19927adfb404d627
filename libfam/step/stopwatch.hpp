// SPDX-License-Identifier: MIT
// The durations of a step's operators, from the readings of a clock that stands still in stalls.
#pragma once

#include <optional>
#include <vector>

#include "step/trace.hpp"

namespace fam::step {

class Stopwatch {
 public:
  // An operator begins. Where a reading is missing, its duration is taken to be the `expected` one.
  void lap(std::optional<plan::Nanos> clock, std::optional<plan::Nanos> expected) noexcept;
  // The step ends. Writes the durations into its trace, unless there is none or one is unknown.
  bool stop(std::optional<plan::Nanos> clock, Trace* trace) noexcept;

 private:
  void end_operator(std::optional<plan::Nanos> clock) noexcept;

  std::vector<std::optional<plan::Nanos>> durations_;
  std::optional<plan::Nanos> began_;
};

}  // namespace fam::step
