// SPDX-License-Identifier: MIT
#include "base/size.hpp"
#include "device/conformance/conformance.hpp"

namespace fam::pool::device {

void Conformance::SetUp() { device_ = GetParam().open(); }

void Conformance::TearDown() {
  if (device_) {
    device_->synchronize();
  }
  for (; !undo_.empty(); undo_.pop_back()) {
    undo_.back()();
  }
  device_.reset();
  if (GetParam().check_closed) {
    GetParam().check_closed();
  }
}

Conformance::Bytes Conformance::device_memory(uint64_t size, uint64_t granules) {
  const uint64_t piece = granules * device_->granularity();
  const Bytes range = device_->reserve(base::round_up(size, piece));
  undo_.emplace_back([this, range] { device_->unreserve(range); });
  for (uint64_t offset = 0; offset < range.size(); offset += piece) {
    const Bytes granule = range.subspan(offset, piece);
    device_->map(granule);
    undo_.emplace_back([this, granule] { device_->unmap(granule); });
  }
  return range.first(size);
}

Conformance::Bytes Conformance::pinned(uint64_t size) {
  const Bytes memory = device_->allocate_pinned(size);
  undo_.emplace_back([this, memory] { device_->free_pinned(memory); });
  return memory;
}

Stream Conformance::stream() {
  const Stream created = device_->create_stream();
  undo_.emplace_back([this, created] { device_->destroy_stream(created); });
  return created;
}

Event Conformance::event(bool timed) {
  const Event created = device_->create_event(timed);
  undo_.emplace_back([this, created] { device_->destroy_event(created); });
  return created;
}

void Conformance::copy(Stream on, Bytes to, Bytes from) {
  ASSERT_EQ(to.size(), from.size());
  device_->copy(on, to.data(), from.data(), to.size());
}

void Conformance::order(Stream first, Stream then) {
  const Event done = event();
  device_->record(done, first);
  device_->wait(then, done);
}

void Conformance::finish(Stream on) {
  const Event done = event();
  device_->record(done, on);
  device_->synchronize(done);
}

void Conformance::delay(Stream on) {
  constexpr int kCopies = 32;
  const Bytes from = pinned(2 * base::kMiB);
  const Bytes to = device_memory(from.size());
  for (int i = 0; i < kCopies; ++i) {
    copy(on, to, from);
  }
}

}  // namespace fam::pool::device
