// SPDX-License-Identifier: MIT
// Runs queued work, in an order that the clocks allow and the schedule picks. The order never
// depends on the streams' slots, so that a seed gives the same one whatever the process has done
// before.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <random>

#include "device/soft/clock.hpp"
#include "device/soft/findings.hpp"
#include "device/soft/range.hpp"
#include "device/soft/soft.hpp"

namespace fam::soft {

class Scheduler {
 public:
  struct Task {
    std::function<void()> body;
    Range spoils;  // poisoned from the moment at which the task could start
    Clock after;
  };

  explicit Scheduler(Findings& findings) : findings_(findings) {}

  void configure(Schedule schedule, uint64_t seed);
  void enqueue(size_t slot, Task task);
  // Lets as much run as the schedule likes.
  void advance();
  // Runs this work, and no other.
  void run(const Clock& work);
  // Runs the body as the slot's next task. Its exception goes to the caller.
  void run_now(size_t slot, const Clock& after, const std::function<void()>& body);
  void drain();
  [[nodiscard]] bool has_run(const Clock& work) const { return done_.covers(work); }
  // Whether a poll finds this work ended, though the host has not waited for it. To have run is not
  // enough, since run_now() runs work long before a real GPU would.
  bool shows_as_ended(const Clock& work);

 private:
  struct Queued : Task {
    uint64_t serial = 0;
  };

  // Among the streams that have yet to run some of `work`, the one whose next task is the newest.
  [[nodiscard]] std::optional<size_t> newest_in(const Clock& work) const;
  // The slots that have tasks, by the age of their next.
  [[nodiscard]] std::vector<size_t> busy_slots() const;
  // Runs the slot's next task, or else one that this task is ordered after.
  void step(size_t slot);
  void execute(const std::function<void()>& body);
  void start_ready_tasks();

  Findings& findings_;
  Schedule schedule_ = Schedule::kRandom;
  std::mt19937_64 random_{0};
  std::deque<std::deque<Queued>> queues_;  // by slot
  uint64_t serial_ = 0;
  Clock done_;
  int running_bodies_ = 0;
};

}  // namespace fam::soft
