// SPDX-License-Identifier: MIT
// The tests that every Device must pass. A program instantiates Conformance with its Subjects.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "pool/device/device.hpp"

namespace fam::pool::device {

struct Subject {
  std::string name;
  std::function<std::unique_ptr<Device>()> open;
  std::function<void()> check_closed;  // may be empty
};

inline void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }

// What its helpers make is given back when the test ends.
class Conformance : public testing::TestWithParam<Subject> {
 protected:
  using Bytes = std::span<std::byte>;

  void SetUp() override;
  void TearDown() override;

  // At least so many bytes are mapped, in ranges of `granules` granules each.
  Bytes device_memory(uint64_t size, uint64_t granules = 1);
  Bytes pinned(uint64_t size);
  Stream stream();
  Event event(bool timed = false);

  void copy(Stream on, Bytes to, Bytes from);
  void order(Stream first, Stream then);
  void finish(Stream on);
  // Gives a real GPU about a millisecond of work, so that a missing wait is likely to show.
  void delay(Stream on);

  std::unique_ptr<Device> device_;
  std::vector<std::function<void()>> undo_;
};

}  // namespace fam::pool::device
