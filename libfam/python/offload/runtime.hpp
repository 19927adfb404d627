// SPDX-License-Identifier: MIT
#pragma once

#include "python/libfam/torch/_offload/native/runtime.hpp"

namespace fam::offload {

// Passes each of the shim's calls to the session that it concerns.
Runtime& runtime();

}  // namespace fam::offload
