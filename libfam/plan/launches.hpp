// SPDX-License-Identifier: MIT
// When the moves of packed visits start.
#pragma once

#include <span>
#include <vector>

#include "plan/handovers.hpp"

namespace fam::plan {

struct Launch {
  int64_t shift = 0;  // operators before a fetch is needed, or after an eviction could start
  size_t turn = 0;    // orders the moves that one operator starts
};

// For each of the plan's moves. The visits' leads say how soon each would like its room.
std::vector<Launch> schedule_launches(const Gaps& gaps, const Plan& plan,
                                      const std::vector<Visit>& visits,
                                      std::span<const Handover> handovers);

}  // namespace fam::plan
