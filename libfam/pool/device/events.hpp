// SPDX-License-Identifier: MIT
// Events that are used again, since to create one costs more than to record it.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "pool/device/device.hpp"

namespace fam::pool::device {

// A point in a stream. It must not outlive its Events.
using Mark = std::shared_ptr<const Event>;

class Events {
 public:
  explicit Events(Device& device) : device_(device) {}
  Events(const Events&) = delete;
  Events& operator=(const Events&) = delete;
  ~Events() { trim(); }

  // After all that the stream has been given so far.
  Mark mark(Stream stream, bool timed = false);
  // Destroys those that no mark has.
  void trim() noexcept;

 private:
  Device& device_;
  std::array<std::vector<Event>, 2> idle_;  // untimed, then timed; with capacity for all there are
  std::array<size_t, 2> created_{};
};

}  // namespace fam::pool::device
