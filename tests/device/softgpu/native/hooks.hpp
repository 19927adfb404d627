// SPDX-License-Identifier: MIT
// What PyTorch asks of an accelerator beside kernels: generators and pinned memory.
#pragma once

#include <ATen/core/Generator.h>

#include <optional>

namespace fam::softgpu {

void register_hooks();
// Python makes the default generator, since it could not get at one that was made here.
void set_default_generator(at::Generator generator);
// The CPU's generator inside one of the device, or inside the default one.
at::Generator host_generator(const std::optional<at::Generator>& generator);

}  // namespace fam::softgpu
