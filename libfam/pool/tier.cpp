// SPDX-License-Identifier: MIT
#include "pool/tier.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/size.hpp"

namespace fam::pool {

void Meter::add(uint64_t bytes, int64_t nanoseconds) noexcept {
  // What lies this many bytes back has a third of its weight left.
  constexpr double kMemory = 64 * base::kMiB;
  const double kept = std::exp(-static_cast<double>(bytes) / kMemory);
  bytes_ = bytes_ * kept + static_cast<double>(bytes);
  seconds_ = seconds_ * kept + static_cast<double>(nanoseconds) * 1e-9;
}

Tier::Tier(Spec spec)
    : index_(spec.index),
      kind_(spec.kind),
      name_(fmt::format("tier {} ({})", spec.index, spec.what)),
      budget_(spec.budget),
      link_(spec.link ? std::move(spec.link) : std::make_shared<Link>(Link{.number = spec.index})) {
}

void Tier::take_back(uint64_t size) noexcept {
  spare_ -= size;
  peak_ = std::max(peak_, used());
}

Placement::Placement(Tier& tier, uint64_t size) noexcept : tier_(tier), size_(size) {
  tier.taken_ += size;
  tier.peak_ = std::max(tier.peak_, tier.used());
}

}  // namespace fam::pool
