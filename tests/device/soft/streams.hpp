// SPDX-License-Identifier: MIT
// Streams, events and the host: what each is ordered after, and its virtual time.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "device/soft/clock.hpp"
#include "device/soft/scheduler.hpp"

namespace fam::soft {

// Some work, and the virtual time at which all of it has ended.
struct Moment {
  Clock clock;
  uint64_t time = 0;

  void join(const Moment& other) {
    clock.join(other.clock);
    time = std::max(time, other.time);
  }
};

// Counts the vain polls for one thing.
struct Polls {
  uint64_t total = 0;
  uint64_t in_a_row = 0;  // with no work queued between them
  uint64_t queued = 0;    // how much work had been queued at the last one
};

struct Stream {
  size_t slot = 0;
  bool blocking = false;  // it and the legacy default stream wait for each other
  Moment end;
  Polls polls;
};

struct Event {
  bool timed = false;
  bool recorded = false;
  Moment moment;
  Polls polls;

  void record(const Moment& work) {
    recorded = true;
    moment = work;
    polls = {};
  }
};

// A handle that is not valid throws Refusal. None is ever used again.
class Streams {
 public:
  explicit Streams(Scheduler& scheduler) : scheduler_(scheduler) {}

  uintptr_t create_stream(bool blocking);
  void destroy_stream(uintptr_t handle);
  Stream& stream(uintptr_t handle);
  [[nodiscard]] std::vector<uintptr_t> created_streams() const;

  uintptr_t create_event(bool timed);
  void destroy_event(uintptr_t handle);
  Event& event(uintptr_t handle);

  [[nodiscard]] uint64_t handles() const { return streams_.size() + events_.size(); }

  // What the host waits for with the stream. For the legacy stream, that includes blocking ones.
  [[nodiscard]] Moment awaited(const Stream& stream) const;
  // Orders the stream after the host, and by the legacy stream's rules, as any action on it does.
  void catch_up(Stream& stream);
  // Adds one piece of work to a stream that has caught up.
  Tick append(Stream& stream, uint64_t end_time);

  [[nodiscard]] const Moment& host() const { return host_; }
  [[nodiscard]] const Moment& all_work() const { return all_work_; }
  void synchronize(const Moment& moment);
  // Whether the host now sees it complete. Polled often enough, it does.
  bool poll(const Moment& moment, Polls& polls);

 private:
  void add_blocking_streams(Moment& moment) const;

  Scheduler& scheduler_;
  Stream legacy_;
  std::map<uintptr_t, Stream> streams_;
  std::unordered_map<uintptr_t, Event> events_;
  uintptr_t next_handle_ = 100;
  size_t slots_ = 1;
  std::vector<Stream> destroyed_;  // whose slots have yet to be used again
  Moment host_;
  Moment all_work_;
  uint64_t queued_ = 0;
};

}  // namespace fam::soft
