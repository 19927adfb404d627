// SPDX-License-Identifier: MIT
// One boxed kernel that serves every operator of the CPU.
#pragma once

namespace fam::softgpu {

// Registers it for each operator that is a kernel on CUDA and has none for the device yet. A
// fallback of the dispatcher would lose to the composite forms, which are several operators each.
void register_fallback();

}  // namespace fam::softgpu
