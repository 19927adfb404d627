// SPDX-License-Identifier: MIT
#include "step/journal.hpp"

namespace fam::step {
namespace {

constexpr size_t kMaxLabels = 65536;
constexpr size_t kLoggedSteps = 8;

template <typename Item>
void drop_before(std::deque<Item>& items, plan::Nanos Item::*time, plan::Nanos start) {
  while (!items.empty() && items.front().*time < start) {
    items.pop_front();
  }
}

}  // namespace

uint32_t Journal::intern(std::string_view text) noexcept {
  if (const auto found = numbers_.find(text); found != numbers_.end()) {
    return found->second;
  }
  if (text.empty() || labels_.size() == kMaxLabels) {
    return 0;
  }
  try {
    const auto number = static_cast<uint32_t>(labels_.size());
    labels_.emplace_back(text);
    numbers_.emplace(text, number);
    return number;
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

void Journal::begin_step(plan::Nanos time) noexcept {
  append(steps_, time);
  // One more than are whole, since this one has only begun.
  if (steps_.size() > kLoggedSteps + 1) {
    steps_.pop_front();
    const plan::Nanos start = steps_.front();
    // The sample that is in force at the start stays.
    while (samples_.size() > 1 && samples_[1].time <= start) {
      samples_.pop_front();
    }
    if (!samples_.empty()) {
      samples_.front().time = std::max(samples_.front().time, start);
    }
    drop_before(transfers_, &plan::Transfer::end, start);
    drop_before(stalls_, &plan::Stall::end, start);
  }
}

void Journal::add(const plan::Sample& sample) noexcept {
  if (samples_.empty() || samples_.back().bytes != sample.bytes) {
    append(samples_, sample);
  }
}

plan::Log Journal::log() const {
  return {.labels = labels_,
          .steps = {steps_.begin(), steps_.end()},
          .samples = {samples_.begin(), samples_.end()},
          .transfers = {transfers_.begin(), transfers_.end()},
          .stalls = {stalls_.begin(), stalls_.end()},
          .omitted = omitted_};
}

}  // namespace fam::step
