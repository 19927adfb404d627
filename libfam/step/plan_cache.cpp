// SPDX-License-Identifier: MIT
#include "step/plan_cache.hpp"

#include <algorithm>

#include "base/thread.hpp"

namespace fam::step {
namespace {

constexpr size_t kKindsOfStep = 8;

}  // namespace

PlanCache::~PlanCache() {
  if (thread_.joinable()) {
    {
      const std::scoped_lock held(mutex_);
      stopping_ = true;
    }
    has_work_.notify_one();
    thread_.join();
  }
}

PlanCache::Known* PlanCache::find(uint64_t key) {
  const auto found = std::ranges::find(known_, key, &Known::key);
  return found != known_.end() ? &*found : nullptr;
}

PlanCache::Known& PlanCache::remember(uint64_t key) {
  if (const auto found = std::ranges::find(known_, key, &Known::key); found != known_.end()) {
    known_.splice(known_.begin(), known_, found);
    return known_.front();
  }
  known_.push_front({.key = key});
  if (known_.size() > kKindsOfStep) {
    const uint64_t dropped = known_.back().key;
    known_.pop_back();
    const std::scoped_lock held(mutex_);
    waiting_.remove_if([&](const Job& job) { return job.trace->key.exact == dropped; });
  }
  return known_.front();
}

void PlanCache::plan(Known& known, std::shared_ptr<const Trace> trace, Setting setting) {
  if (!thread_.joinable()) {
    thread_ = base::start_background_thread("fam-planner", [this] { work(); });
  }
  const uint64_t epoch = setting.epoch;
  {
    const std::scoped_lock held(mutex_);
    waiting_.push_front({generation_, std::move(trace), std::move(setting)});
  }
  has_work_.notify_one();
  known.pending = true;
  known.asked_epoch = epoch;
  known.runs = 0;
}

void PlanCache::work() noexcept {
  std::unique_lock held(mutex_);
  for (;;) {
    has_work_.wait(held, [&] { return stopping_ || !waiting_.empty(); });
    if (stopping_) {
      return;
    }
    std::list<Job> taken;
    taken.splice(taken.end(), waiting_, waiting_.begin());
    held.unlock();
    Job& job = taken.front();
    try {
      job.compiled = std::make_shared<CompiledPlan>(job.trace, std::move(job.setting));
    } catch (const std::exception&) {
      // ignored: the step goes on with demand moves, which report a tier that is full
    }
    held.lock();
    finished_.splice(finished_.end(), taken);
    has_finished_ = true;
  }
}

void PlanCache::collect() noexcept {
  if (!has_finished_) {
    return;
  }
  const std::scoped_lock held(mutex_);
  for (Job& job : finished_) {
    Known* const known = find(job.trace->key.exact);
    plans_ += job.compiled ? 1 : 0;
    if (known != nullptr && job.generation == generation_) {
      known->compiled = std::move(job.compiled);
      known->pending = false;
    }
  }
  finished_.clear();
  has_finished_ = false;
}

void PlanCache::forget_plans() noexcept {
  ++generation_;
  for (Known& known : known_) {
    known = {.key = known.key, .successor = known.successor};
  }
  const std::scoped_lock held(mutex_);
  waiting_.clear();
}

std::shared_ptr<const CompiledPlan> PlanCache::match(uint32_t op, Trace::Key key, bool exactly) {
  auto best = known_.end();
  for (auto known = known_.begin(); known != known_.end(); ++known) {
    const CompiledPlan* const compiled = known->compiled.get();
    if (compiled == nullptr || op >= compiled->length()) {
      continue;
    }
    const Trace::Key theirs = compiled->trace->operators[op].key;
    if (exactly && theirs == key) {
      return known->compiled;
    }
    if (!exactly && theirs.names == key.names &&
        (best == known_.end() || compiled->trace->peak_bytes > best->compiled->trace->peak_bytes)) {
      best = known;
    }
  }
  if (best == known_.end()) {
    return nullptr;
  }
  known_.splice(known_.begin(), known_, best);
  return best->compiled;
}

bool PlanCache::planning() const { return std::ranges::any_of(known_, &Known::pending); }

}  // namespace fam::step
