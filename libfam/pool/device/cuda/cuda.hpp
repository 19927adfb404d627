// SPDX-License-Identifier: MIT
// A Device over CUDA's driver, which is loaded at run time.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "pool/device/device.hpp"

namespace fam::pool::device {

// Works in the primary context of the GPU `ordinal`, which is the one that PyTorch uses, and leaves
// each thread's current context as it found it. Throws base::Error: ENODEV if there is no driver or
// no such GPU, and ENOTSUP if either lacks something that Device needs. What only pin() needs
// is asked for by pin(). The host's waits give ETIMEDOUT after `timeout`.
//
// CUDA makes a copy block the host if both ends are host memory, and may if one is not pinned.
std::unique_ptr<Device> open_cuda(int ordinal, const std::string& driver = "libcuda.so.1",
                                  std::chrono::milliseconds timeout = std::chrono::minutes(10));

}  // namespace fam::pool::device
