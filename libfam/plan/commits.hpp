// SPDX-License-Identifier: MIT
// From packed visits back to moves: when each starts and is committed, and what it waits for.
#pragma once

#include <vector>

#include "plan/visits.hpp"

namespace fam::plan {

// Lengthens the visits' trails as far as their neighbours in the arena allow, and returns `plan`
// with its moves timed to match.
Plan commit_moves(const Gaps& gaps, const Plan& plan, std::vector<Visit>& visits);

// A synchronous plan keeps its times. Only a fetch commits what it waits for, so each must name
// all the evictions since the last.
Plan commit_synchronously(Plan plan);

}  // namespace fam::plan
