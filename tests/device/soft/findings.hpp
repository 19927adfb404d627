// SPDX-License-Identifier: MIT
// What a program has done wrong, and the refusal of a call.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "device/soft/driver.hpp"

namespace fam::soft {

class Findings {
 public:
  // One fault tends to cause many findings, and the first ones tell the most.
  static constexpr size_t kLimit = 200;

  void add(std::string sentence) {
    if (all_.size() < kLimit && (all_.empty() || all_.back() != sentence)) {
      all_.push_back(std::move(sentence));
    }
  }
  [[nodiscard]] const std::vector<std::string>& all() const { return all_; }
  void clear() { all_.clear(); }

 private:
  std::vector<std::string> all_;
};

// Ends a call that has changed nothing yet. It is a finding unless memory has run out.
class Refusal : public std::runtime_error {
 public:
  Refusal(Result result, const std::string& why) : std::runtime_error(why), result_(result) {}
  [[nodiscard]] Result result() const { return result_; }

 private:
  Result result_;
};

inline void require(bool condition, const char* otherwise, Result result = Result::kInvalidValue) {
  if (!condition) {
    throw Refusal(result, otherwise);
  }
}

}  // namespace fam::soft
