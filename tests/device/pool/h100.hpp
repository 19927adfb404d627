// SPDX-License-Identifier: MIT
// A software GPU with an H100's sizes, whose memory holds no bytes.
#pragma once

#include "base/size.hpp"
#include "device/pool/program.hpp"

namespace fam::test {

constexpr uint64_t kGB = 1'000'000'000;

inline Program on_h100(uint64_t budget) {
  constexpr uint64_t kPinnable = 120 * kGB;
  return Program({.memory = 80 * kGB,
                  .pinnable = kPinnable,
                  .granularity = 2 * base::kMiB,
                  .schedule = soft::Schedule::kLatest,
                  .hollow = true},
                 {.budget = budget, .lower = {{.budget = kPinnable}}, .available_memory = [] {
                    return kPinnable;
                  }});
}

}  // namespace fam::test
