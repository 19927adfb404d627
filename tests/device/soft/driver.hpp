// SPDX-License-Identifier: MIT
// The driver's calls that libsoftcuda.so exports: the product's, and those that a PyTorch device
// needs as well.
#pragma once

#include "device/soft/driver_api.hpp"

namespace fam::soft {

extern "C" {
#define FAM_SOFT_DECLARE(name, suffix, parameters) Result name##suffix parameters;
FAM_CUDA_CALLS(FAM_SOFT_DECLARE)
FAM_CUDA_OPTIONAL_CALLS(FAM_SOFT_DECLARE)
FAM_SOFT_CALLS(FAM_SOFT_DECLARE)
#undef FAM_SOFT_DECLARE
}

}  // namespace fam::soft
