// SPDX-License-Identifier: MIT
// From packed visits back to moves: when each starts and is committed, and what it waits for.
#pragma once

#include <vector>

#include "plan/visits.hpp"

namespace fam::plan {

// Returns `plan` with its moves timed for the visits' places. It turns their leads and trails from
// wishes into facts, so that no two visits hold the same bytes at once.
Plan commit_moves(const Gaps& gaps, const Plan& plan, std::vector<Visit>& visits);

// A synchronous plan keeps its times. Only a fetch commits what it waits for, so each must name
// all the evictions since the last.
Plan commit_synchronously(Plan plan);

}  // namespace fam::plan
