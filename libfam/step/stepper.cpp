// SPDX-License-Identifier: MIT
#include "step/stepper.hpp"

#include <algorithm>
#include <utility>

namespace fam::step {
namespace {

// A step that stalls for more than this share of its time may deserve a new plan,
constexpr double kTolerableStall = 0.02;
// if its time or a bandwidth is off by this factor.
constexpr double kDrift = 1.2;
constexpr uint64_t kMostPatience = 64;

bool differ(double one, double other) { return one > other * kDrift || other > one * kDrift; }

bool has_drifted(const CompiledPlan& compiled, const Trace& trace, const Setting& current) {
  const Setting& planned = compiled.setting;
  if (current.reserve > planned.reserve || trace.inherited != compiled.trace->inherited ||
      (current.arena && current.arena->fixed != planned.arena->fixed)) {
    return true;
  }
  const auto alike = [](const plan::Tier& one, const plan::Tier& other) {
    return !differ(one.in.bandwidth, other.in.bandwidth) &&
           !differ(one.out.bandwidth, other.out.bandwidth);
  };
  return current.policy == FAM_POLICY_PLANNED &&
         (differ(static_cast<double>(trace.compute_time()),
                 static_cast<double>(compiled.trace->compute_time())) ||
          !std::ranges::equal(current.tiers, planned.tiers, alike));
}

}  // namespace

uint32_t Stepper::name(uint32_t label) noexcept {
  ++stats_.operators;
  const uint32_t op = recorder_.begun();
  recorder_.name(label);
  return op;
}

void Stepper::use(const Slab& slab, plan::Access access) noexcept {
  if (!slab.shared) {
    recorder_.use(slab, access);
  }
}

void Stepper::follow_use(Slab& slab) noexcept {
  if (replay_ && !slab.shared) {
    replay_->use(slab);
  }
}

bool Stepper::agrees(uint32_t op) const {
  return replay_ && recorder_.recording() && op < replay_->compiled()->length() &&
         replay_->compiled()->trace->operators[op].key == recorder_.trace().operators[op].key;
}

std::optional<Nanos> Stepper::expected_duration(uint32_t op) const {
  return agrees(op) ? std::optional(replay_->compiled()->trace->operators[op].duration)
                    : std::nullopt;
}

// With other sizes, a plan for the same operators still knows what is needed when.
bool Stepper::begin(uint32_t op) noexcept {
  recorder_.begin();
  bool changed = false;
  if (agrees(op)) {
    on_plan_ = on_plan_ || op == 0;
  } else {
    const Trace::Key key = recorder_.trace().key;
    plans_->collect();
    auto compiled = recorder_.recording() ? plans_->match(op, key, true) : nullptr;
    on_plan_ = compiled && (on_plan_ || op == 0);
    if (!compiled && recorder_.recording()) {
      compiled = plans_->match(op, key, false);
    }
    changed = follow(std::move(compiled), op);
  }
  if (replay_) {
    replay_->begin(op);
  }
  return changed;
}

bool Stepper::follow(std::shared_ptr<const CompiledPlan> compiled, uint32_t position) noexcept {
  if (replay_ && replay_->compiled() == compiled) {
    return false;
  }
  replay_.reset();
  try {
    if (compiled) {
      replay_.emplace(std::move(compiled), recorder_, position);
    }
  } catch (const std::exception&) {
    on_plan_ = false;
  }
  return replay_.has_value();
}

void Stepper::ended(uint32_t first_open) noexcept {
  if (replay_) {
    replay_->ended(std::min(first_open, recorder_.begun()));
  }
}

std::shared_ptr<Trace> Stepper::end_step() {
  std::shared_ptr<Trace> trace = recorder_.end_step();
  const bool whole = trace && replay_ && replay_->compiled()->trace->key == trace->key;
  stats_.planned_steps += whole && on_plan_ ? 1 : 0;
  ++stats_.steps;
  on_plan_ = false;
  recorder_.begin_step();
  plans_->collect();
  std::shared_ptr<const CompiledPlan> next = plan_after(trace.get());
  if (replay_ && replay_->compiled() == next && trace &&
      trace->key.names == next->trace->key.names) {
    replay_->next_step(recorder_);
  } else {
    replay_.reset();
    follow(std::move(next), 0);
  }
  if (trace) {
    remember(trace->key.exact);
  }
  return trace;
}

// For the step that came after this one before, or else for the same again.
std::shared_ptr<const CompiledPlan> Stepper::plan_after(const Trace* trace) const {
  if (const PlanCache::Known* known = trace ? plans_->find(trace->key.exact) : nullptr) {
    const PlanCache::Known* const successor = plans_->find(known->successor);
    known = successor != nullptr && successor->compiled ? successor : known;
    if (known->compiled) {
      return known->compiled;
    }
  }
  return replay_ ? replay_->compiled() : nullptr;
}

void Stepper::remember(uint64_t key) {
  if (const std::optional<uint64_t> before = std::exchange(last_key_, key)) {
    stats_.departures += plans_->find(key) == nullptr ? 1 : 0;
    if (PlanCache::Known* const known = plans_->find(*before)) {
      known->successor = key;
    }
  }
  ++plans_->remember(key).runs;
}

bool Stepper::has_plan(const Trace& trace) const {
  const PlanCache::Known* const known = plans_->find(trace.key.exact);
  return known != nullptr && (known->compiled || known->pending);
}

void Stepper::review(const std::shared_ptr<const Trace>& trace, Nanos stall, Setting setting) {
  // Another thread may have retired it, or ended other steps, while the pool measured its tiers.
  PlanCache::Known* const known = plans_ ? plans_->find(trace->key.exact) : nullptr;
  if (known == nullptr || known->pending) {
    return;
  }
  if (known->asked_epoch == setting.epoch) {
    const bool stalls =
        static_cast<double>(stall) > kTolerableStall * static_cast<double>(trace->compute_time());
    if (known->runs <= known->patience ||
        (known->compiled && !(stalls && has_drifted(*known->compiled, *trace, setting)))) {
      return;
    }
    known->patience = std::min(2 * known->patience, kMostPatience);
  }
  plans_->plan(*known, trace, std::move(setting));
}

void Stepper::born(Slab& slab, bool in_operator) {
  recorder_.born(slab, in_operator);
  stats_.need_bytes = std::max(stats_.need_bytes, recorder_.live_bytes());
  if (replay_ && !slab.shared) {
    replay_->born(slab);
  }
}

void Stepper::died(Slab& slab) noexcept {
  recorder_.died(slab);
  if (replay_) {
    replay_->died(slab);
  }
}

void Stepper::forget_plans() noexcept {
  if (plans_) {
    replay_.reset();
    plans_->forget_plans();
  }
}

std::shared_ptr<void> Stepper::retire() noexcept {
  stats_.plans = plans_ ? plans_->plans() : stats_.plans;
  stats_.planning = 0;
  replay_.reset();
  return std::move(plans_);
}

fam_pool_stats Stepper::stats() {
  if (plans_) {
    plans_->collect();
    stats_.plans = plans_->plans();
    stats_.planning = plans_->planning() ? 1 : 0;
  }
  return stats_;
}

}  // namespace fam::step
