// SPDX-License-Identifier: MIT
// Ranges of addresses or of time, and sets of them.
#pragma once

#include <algorithm>
#include <cinttypes>
#include <cstddef>
#include <cstdio>
#include <map>
#include <string>

namespace fam::soft {

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  static Range of(uint64_t address, uint64_t size) { return {address, address + size}; }
  static Range of(const void* address, uint64_t size) {
    return of(reinterpret_cast<uintptr_t>(address), size);
  }

  [[nodiscard]] uint64_t size() const { return end - begin; }
  [[nodiscard]] std::byte* data() const { return reinterpret_cast<std::byte*>(begin); }
  [[nodiscard]] bool overlaps(Range other) const { return begin < other.end && other.begin < end; }
  [[nodiscard]] std::string text() const {
    char buffer[64];
    std::snprintf(buffer, sizeof buffer, "%" PRIu64 " bytes at %#" PRIx64, size(), begin);
    return buffer;
  }
};

class RangeSet {
 public:
  void add(Range range) {
    remove(range);
    if (const auto next = ends_.find(range.end); next != ends_.end()) {
      range.end = next->second;
      ends_.erase(next);
    }
    const auto after = ends_.lower_bound(range.begin);
    if (after != ends_.begin() && std::prev(after)->second == range.begin) {
      std::prev(after)->second = range.end;
    } else {
      ends_.emplace_hint(after, range.begin, range.end);
    }
  }

  void remove(Range range) {
    auto it = first_past(range.begin);
    while (it != ends_.end() && it->first < range.end) {
      const Range old{it->first, it->second};
      it = ends_.erase(it);
      if (old.begin < range.begin) {
        ends_.emplace(old.begin, range.begin);
      }
      if (old.end > range.end) {
        ends_.emplace(range.end, old.end);
      }
    }
  }

  [[nodiscard]] bool covers(Range range) const {
    const auto it = first_past(range.begin);
    return it != ends_.end() && it->first <= range.begin && range.end <= it->second;
  }

  // The first range of this size that begins at `from` or later, and overlaps none of the set.
  [[nodiscard]] Range first_gap(uint64_t from, uint64_t size) const {
    for (auto it = first_past(from); it != ends_.end() && it->first < from + size; ++it) {
      from = it->second;
    }
    return Range::of(from, size);
  }

 private:
  using Ends = std::map<uint64_t, uint64_t>;

  // The first range that ends after `point`.
  [[nodiscard]] Ends::const_iterator first_past(uint64_t point) const {
    const auto it = ends_.upper_bound(point);
    return it != ends_.begin() && std::prev(it)->second > point ? std::prev(it) : it;
  }

  Ends ends_;  // by their beginnings; no two touch
};

}  // namespace fam::soft
