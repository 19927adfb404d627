// SPDX-License-Identifier: MIT
#include "plan/handovers.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace fam::plan {

// Goes round the step twice, so that the first visits find the last ones of the step before.
std::vector<Handover> handovers_of(const std::vector<Visit>& visits, int64_t count) {
  std::vector<Handover> handovers;
  const auto add = [&](uint32_t earlier, uint32_t later) {
    const Range used = visits[earlier].used;
    handovers.push_back(
        {earlier, later, wrap(visits[later].used.first - used.first - used.length, count)});
  };
  std::vector<uint32_t> order(visits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](uint32_t index) { return visits[index].used.first; });
  std::map<uint64_t, uint32_t> owners{{0, kNone}};  // each holds the bytes up to the next key
  const auto split = [&](uint64_t offset) {
    return owners.try_emplace(offset, std::prev(owners.upper_bound(offset))->second).first;
  };
  for (const bool counts : {false, true}) {
    for (const uint32_t index : order) {
      const Visit& visit = visits[index];
      if (counts) {
        add(visit.previous, index);
      }
      if (visit.offset) {
        const auto first = split(*visit.offset);
        const auto end = split(*visit.offset + visit.size);
        for (auto owner = first; counts && owner != end; ++owner) {
          add(owner->second, index);
        }
        first->second = index;
        owners.erase(std::next(first), end);
      }
    }
  }
  return handovers;
}

}  // namespace fam::plan
