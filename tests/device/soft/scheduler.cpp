// SPDX-License-Identifier: MIT
#include "device/soft/scheduler.hpp"

#include <utility>

#include "device/soft/pages.hpp"

namespace fam::soft {

void Scheduler::configure(Schedule schedule, uint64_t seed) {
  schedule_ = schedule;
  random_.seed(seed);
}

void Scheduler::enqueue(size_t slot, Task task) {
  queues_.resize(std::max(queues_.size(), slot + 1));
  queues_[slot].push_back(std::move(task));
}

// A task counts as done from its start, so that its body can use its own stream. Nothing else runs
// meanwhile, unless the body waits for it.
void Scheduler::execute(const std::function<void()>& body) {
  ++running_bodies_;
  try {
    if (body) {
      body();
    }
  } catch (...) {
    --running_bodies_;
    throw;
  }
  --running_bodies_;
}

// The recursion is no deeper than the number of streams: what a task is ordered after was queued
// before it, and so cannot need the task's own stream to go on.
void Scheduler::run(const Clock& work) {
  for (size_t slot = 0; slot < work.slots(); ++slot) {
    while (!done_.covers(work.last(slot))) {
      run_next(slot);
    }
  }
}

void Scheduler::run_next(size_t slot) {
  const Task task = std::move(queues_[slot].front());
  queues_[slot].pop_front();
  run(task.after);
  done_.advance(slot);
  try {
    execute(task.body);
  } catch (const std::exception& error) {
    findings_.add(std::string("a kernel's body threw: ") + error.what());
  }
}

void Scheduler::run_now(size_t slot, const Clock& after, const std::function<void()>& body) {
  run(after);
  start_ready_tasks();
  done_.advance(slot);
  execute(body);
}

bool Scheduler::shows_as_ended(const Clock& work) {
  return has_run(work) && schedule_ != Schedule::kLatest &&
         (schedule_ == Schedule::kEarliest || random_() % 2 == 0);
}

void Scheduler::drain() {
  for (size_t slot = 0; slot < queues_.size(); ++slot) {
    while (!queues_[slot].empty()) {
      run_next(slot);
    }
  }
}

void Scheduler::start_ready_tasks() {
  if (running_bodies_ > 0) {
    return;
  }
  for (std::deque<Task>& queue : queues_) {
    if (!queue.empty() && queue.front().spoils.size() != 0 && has_run(queue.front().after)) {
      pages::poison(std::exchange(queue.front().spoils, {}));
    }
  }
}

void Scheduler::advance() {
  if (running_bodies_ > 0) {
    return;
  }
  if (schedule_ == Schedule::kEarliest) {
    drain();
  }
  // Each round lets one stream catch up by a random amount, so that any of them can lag far behind.
  while (schedule_ == Schedule::kRandom && !queues_.empty() && random_() % 3 == 0) {
    const size_t slot = random_() % queues_.size();
    const size_t left = random_() % (queues_[slot].size() + 1);
    while (queues_[slot].size() > left) {
      run_next(slot);
    }
  }
  start_ready_tasks();
}

}  // namespace fam::soft
