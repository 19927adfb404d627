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
  queues_[slot].push_back({std::move(task), ++serial_});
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

std::optional<size_t> Scheduler::newest_in(const Clock& work) const {
  std::optional<size_t> newest;
  for (size_t slot = 0; slot < std::min(work.slots(), queues_.size()); ++slot) {
    if (!done_.covers(work.last(slot)) && !queues_[slot].empty() &&
        (!newest || queues_[slot].front().serial > queues_[*newest].front().serial)) {
      newest = slot;
    }
  }
  return newest;
}

std::vector<size_t> Scheduler::busy_slots() const {
  std::vector<size_t> slots;
  for (size_t slot = 0; slot < queues_.size(); ++slot) {
    if (!queues_[slot].empty()) {
      slots.push_back(slot);
    }
  }
  std::ranges::sort(slots, {}, [&](size_t slot) { return queues_[slot].front().serial; });
  return slots;
}

// The newest goes first, because the order of queueing is the one least likely to show a fault.
void Scheduler::run(const Clock& work) {
  while (const std::optional<size_t> slot = newest_in(work)) {
    step(*slot);
  }
}

void Scheduler::step(size_t slot) {
  // Each turn leads to an older task, so this ends.
  while (const std::optional<size_t> earlier = newest_in(queues_[slot].front().after)) {
    slot = *earlier;
  }
  const Queued task = std::move(queues_[slot].front());
  queues_[slot].pop_front();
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
  for (const size_t slot : busy_slots()) {
    while (!queues_[slot].empty()) {
      step(slot);
    }
  }
}

void Scheduler::start_ready_tasks() {
  if (running_bodies_ > 0) {
    return;
  }
  for (std::deque<Queued>& queue : queues_) {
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
  while (schedule_ == Schedule::kRandom && random_() % 4 == 0) {
    const std::vector<size_t> busy = busy_slots();
    if (busy.empty()) {
      break;
    }
    const size_t slot = busy[random_() % busy.size()];
    const size_t left = random_() % (queues_[slot].size() + 1);
    while (queues_[slot].size() > left) {
      step(slot);
    }
  }
  start_ready_tasks();
}

}  // namespace fam::soft
