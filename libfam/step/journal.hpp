// SPDX-License-Identifier: MIT
// What a pool keeps for its recordings: labels, and the log of its last steps.
#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "plan/log.hpp"

namespace fam::step {

// Without memory or past its limits, it lets entries go. So nothing in it grows for ever.
class Journal {
 public:
  // Label 0 is the empty one.
  uint32_t intern(std::string_view text) noexcept;
  [[nodiscard]] const std::vector<std::string>& labels() const { return labels_; }

  void begin_step(plan::Nanos time) noexcept;
  void add(const plan::Sample& sample) noexcept;
  void add(const plan::Transfer& transfer) noexcept { append(transfers_, transfer); }
  void add(const plan::Stall& stall) noexcept { append(stalls_, stall); }

  [[nodiscard]] plan::Log log() const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;  // NOLINT(readability-identifier-naming): the standard's name
  };

  template <typename Item>
  void append(std::deque<Item>& items, const Item& item) noexcept {
    try {
      items.push_back(item);
    } catch (const std::bad_alloc&) {
      ++omitted_;
    }
    if (items.size() > plan::kMaxLogEntries) {
      items.pop_front();
      ++omitted_;
    }
  }

  std::vector<std::string> labels_{""};
  std::unordered_map<std::string, uint32_t, Hash, std::equal_to<>> numbers_;
  std::deque<plan::Nanos> steps_;
  std::deque<plan::Sample> samples_;
  std::deque<plan::Transfer> transfers_;
  std::deque<plan::Stall> stalls_;
  uint64_t omitted_ = 0;
};

}  // namespace fam::step
