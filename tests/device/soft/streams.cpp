// SPDX-License-Identifier: MIT
#include "device/soft/streams.hpp"

namespace fam::soft {
namespace {

constexpr uintptr_t kLegacyHandle = 1;  // CU_STREAM_LEGACY, which 0 also stands for

// A host that does nothing but poll is waiting. One that polls between launches sees the work end
// once it is about as far ahead as a driver's queue allows.
constexpr uint64_t kPollsInARow = 8;
constexpr uint64_t kPollsInTotal = 1024;

}  // namespace

uintptr_t Streams::create_stream(bool blocking) {
  // A new stream goes on with the numbers of a finished one, which keeps the clocks short.
  const auto finished = std::ranges::find_if(destroyed_, [&](const Stream& old) {
    return host_.clock.covers(old.end.clock.last(old.slot));
  });
  Stream& created = streams_[next_handle_];
  created.blocking = blocking;
  if (finished == destroyed_.end()) {
    created.slot = slots_++;
  } else {
    created.slot = finished->slot;
    destroyed_.erase(finished);
  }
  return next_handle_++;
}

void Streams::destroy_stream(uintptr_t handle) {
  require(handle > kLegacyHandle, "the default stream cannot be destroyed", kInvalidHandle);
  destroyed_.push_back(std::move(stream(handle)));
  streams_.erase(handle);
}

Stream& Streams::stream(uintptr_t handle) {
  if (handle <= kLegacyHandle) {
    return legacy_;
  }
  const auto it = streams_.find(handle);
  require(it != streams_.end(), "the stream does not exist", kInvalidHandle);
  return it->second;
}

std::vector<uintptr_t> Streams::created_streams() const {
  std::vector<uintptr_t> handles;
  handles.reserve(streams_.size());
  for (const auto& entry : streams_) {
    handles.push_back(entry.first);
  }
  return handles;
}

uintptr_t Streams::create_event(bool timed) {
  events_[next_handle_].timed = timed;
  return next_handle_++;
}

void Streams::destroy_event(uintptr_t handle) {
  require(events_.erase(handle) == 1, "the event does not exist", kInvalidHandle);
}

Event& Streams::event(uintptr_t handle) {
  const auto it = events_.find(handle);
  require(it != events_.end(), "the event does not exist", kInvalidHandle);
  return it->second;
}

void Streams::add_blocking_streams(Moment& moment) const {
  const auto wait_for = [&](const Stream& other) {
    if (other.blocking) {
      moment.join(other.end);
    }
  };
  std::ranges::for_each(streams_, wait_for, &decltype(streams_)::value_type::second);
  std::ranges::for_each(destroyed_, wait_for);
}

Moment Streams::awaited(const Stream& stream) const {
  Moment moment = stream.end;
  if (&stream == &legacy_) {
    add_blocking_streams(moment);
  }
  return moment;
}

void Streams::catch_up(Stream& stream) {
  stream.end.join(host_);
  if (&stream == &legacy_) {
    add_blocking_streams(stream.end);
  } else if (stream.blocking) {
    stream.end.join(legacy_.end);
  }
}

Tick Streams::append(Stream& stream, uint64_t end_time) {
  ++queued_;
  const Tick tick = stream.end.clock.advance(stream.slot);
  stream.end.time = end_time;
  all_work_.join(stream.end);
  return tick;
}

void Streams::synchronize(const Moment& moment) {
  // A body that runs meanwhile may change the original.
  const Moment awaited = moment;  // NOLINT(performance-unnecessary-copy-initialization)
  scheduler_.run(awaited.clock);
  host_.join(awaited);
  scheduler_.advance();
}

bool Streams::poll(const Moment& moment, Polls& polls) {
  polls.in_a_row = polls.queued == queued_ ? polls.in_a_row + 1 : 1;
  polls.queued = queued_;
  const bool has_ended =
      host_.clock.covers(moment.clock) || scheduler_.shows_as_ended(moment.clock);
  if (!has_ended && ++polls.total < kPollsInTotal && polls.in_a_row < kPollsInARow) {
    scheduler_.advance();
    return false;
  }
  polls = {};
  synchronize(moment);
  return true;
}

}  // namespace fam::soft
