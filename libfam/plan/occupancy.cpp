// SPDX-License-Identifier: MIT
#include "plan/occupancy.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace fam::plan {
namespace {

constexpr size_t kMostExtents = 256;  // in one set

template <typename Visit>
void descend(int64_t node, int64_t width, int64_t from, int64_t to, Visit& visit) {
  if (to <= 0 || from >= width || from >= to) {
    return;
  }
  const bool whole = from <= 0 && to >= width;
  visit(node, whole);
  if (!whole) {
    const int64_t half = width / 2;
    descend(2 * node, half, from, to, visit);
    descend(2 * node + 1, half, from - half, to - half, visit);
  }
}

}  // namespace

void ExtentSet::add(Extent extent) {
  const auto first = std::ranges::lower_bound(extents_, extent.offset, {}, &Extent::end);
  auto last = first;
  while (last != extents_.end() && last->offset <= extent.end()) {
    ++last;
  }
  if (first == last) {
    extents_.insert(first, extent);
    return;
  }
  const uint64_t offset = std::min(extent.offset, first->offset);
  *first = {offset, std::max(extent.end(), std::prev(last)->end()) - offset};
  extents_.erase(first + 1, last);
}

void ExtentSet::coarsen(size_t most) {
  if (extents_.size() <= most) {
    return;
  }
  std::vector<std::pair<uint64_t, size_t>> holes;  // the size, and the extent that follows
  holes.reserve(extents_.size());
  for (size_t index = 1; index < extents_.size(); ++index) {
    holes.emplace_back(extents_[index].offset - extents_[index - 1].end(), index);
  }
  const auto middle = holes.begin() + std::ssize(holes) / 2;
  std::ranges::nth_element(holes, middle);
  size_t last = 0;
  for (size_t index = 1; index < extents_.size(); ++index) {
    if (std::pair(extents_[index].offset - extents_[last].end(), index) <= *middle) {
      extents_[last].size = extents_[index].end() - extents_[last].offset;
    } else {
      extents_[++last] = extents_[index];
    }
  }
  extents_.resize(last + 1);
}

std::vector<Extent> ExtentSet::complement(uint64_t limit) const {
  std::vector<Extent> free;
  uint64_t from = 0;
  const auto add_up_to = [&](uint64_t end) {
    if (from < end) {
      free.push_back({from, end - from});
    }
  };
  for (const Extent& extent : extents_) {
    add_up_to(std::min(extent.offset, limit));
    from = extent.end();
  }
  add_up_to(limit);
  return free;
}

Occupancy::Occupancy(int64_t operators, uint64_t limit, const ExtentSet& fixed)
    : count_(operators),
      leaves_(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(operators)))),
      limit_(limit),
      nodes_(2 * leaves_) {
  nodes_[1] = {fixed, fixed};
}

template <typename Visit>
void Occupancy::walk(Range range, Visit visit) const {
  // Reaching on over the leaves that stand for no operator takes fewer nodes.
  const int64_t end = range.first + range.length;
  descend(1, leaves_, range.first, end < count_ ? end : leaves_, visit);
  descend(1, leaves_, 0, end - count_, visit);
}

void Occupancy::take(Range range, Extent extent) {
  walk(range, [&](int64_t node, bool whole) {
    nodes_[node].within.add(extent);
    nodes_[node].within.coarsen(kMostExtents);
    if (whole && node < leaves_) {
      nodes_[node].throughout.add(extent);
      nodes_[node].throughout.coarsen(kMostExtents);
    }
  });
}

std::optional<uint64_t> Occupancy::first_fit(Range range, uint64_t size) const {
  std::vector<std::span<const Extent>> sets;
  walk(range, [&](int64_t node, bool whole) {
    const auto taken = (whole ? nodes_[node].within : nodes_[node].throughout).extents();
    if (!taken.empty()) {
      sets.push_back(taken);
    }
  });
  // The sets take turns to push the offset up, until all of them accept it.
  uint64_t offset = 0;
  for (size_t turn = 0, agreed = 0; agreed < sets.size() && offset + size <= limit_; ++turn) {
    std::span<const Extent>& set = sets[turn % sets.size()];
    ++agreed;
    if (!set.empty() && set.front().end() <= offset) {
      set = {std::ranges::upper_bound(set, offset, {}, &Extent::end), set.end()};
    }
    for (; !set.empty() && set.front().offset < offset + size; set = set.subspan(1)) {
      offset = set.front().end();
      agreed = 1;
    }
  }
  return offset + size <= limit_ ? std::optional(offset) : std::nullopt;
}

}  // namespace fam::plan
