// SPDX-License-Identifier: MIT
// Runs queued work, in an order that the clocks allow and the schedule picks.
#pragma once

#include <deque>
#include <functional>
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
  void run_next(size_t slot);
  void execute(const std::function<void()>& body);
  void start_ready_tasks();

  Findings& findings_;
  Schedule schedule_ = Schedule::kRandom;
  std::mt19937_64 random_{0};
  std::deque<std::deque<Task>> queues_;  // by slot
  Clock done_;
  int running_bodies_ = 0;
};

}  // namespace fam::soft
