// SPDX-License-Identifier: MIT
// All the sources as one unit, so that PyTorch's headers are compiled only once.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "allocator.cpp"
#include "autocast.cpp"
#include "backend.cpp"
#include "cells.cpp"
#include "driver.cpp"
#include "exports.cpp"
#include "fallback.cpp"
#include "hooks.cpp"
#include "kernel.cpp"
#include "tensors.cpp"
#include "workspaces.cpp"
// NOLINTEND(bugprone-suspicious-include)
