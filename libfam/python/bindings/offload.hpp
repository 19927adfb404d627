// SPDX-License-Identifier: MIT
// What the bindings of offload blocks on the CPU and on a GPU share.
#pragma once

#include <libfam/step.h>

#include <filesystem>
#include <optional>
#include <string>
#include <tuple>

#include "python/bindings/bindings.hpp"

namespace fam::python {

// Kind, budget, node, directory and link.
using Tier =
    std::tuple<std::string, uint64_t, uint32_t, std::optional<std::filesystem::path>, uint64_t>;

fam_tier_kind tier_kind_from(std::string_view name);
fam_policy policy_from(std::string_view name);
// The fields of libfam.torch.Stats.
nb::dict stats_from(const fam_pool_stats& stats, uint64_t unmanaged_bytes);

}  // namespace fam::python
