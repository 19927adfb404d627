// SPDX-License-Identifier: MIT
#include "fambench/training/trial.hpp"

#include <bit>
#include <thread>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "fambench/timing.hpp"

namespace fam::bench {
namespace {

std::optional<Pool> make_pool(const Fabric& fabric, uint64_t need, const Trial::Setup& setup) {
  if (setup.budget == 0) {
    return std::nullopt;
  }
  // Slabs of a matrix's size give every tensor its own.
  Pool pool(fabric,
            {{.kind = FAM_TIER_HBM, .budget = setup.budget},
             {.kind = FAM_TIER_PEER_HBM, .node = 1, .budget = need + need / 4}},
            {.slab_size = NetworkShape().matrix_bytes()});
  check(fam_pool_set_policy(pool.get(), setup.policy));
  check(fam_pool_set_strict(pool.get(), 1));
  check(fam_pool_set_link(pool.get(), 1, setup.link));
  return pool;
}

}  // namespace

const Reference::Result& Reference::after(size_t steps) {
  while (results_.size() < steps) {
    const double loss = network_.step();
    results_.push_back({loss, network_.digest()});
  }
  return results_[steps - 1];
}

uint64_t Reference::need() {
  after(1);
  return arena_.peak();
}

Trial::Trial(const Fabric& fabric, Reference& reference, const Setup& setup)
    : reference_(reference),
      setup_(setup),
      arena_(make_pool(fabric, reference.need(), setup)),
      network_({}, arena_, setup.recomputes ? setup.budget : UINT64_MAX) {
  losses_.push_back(network_.step());
  await_plan();
  // The first step of a plan puts the buffers where it wants them.
  losses_.push_back(network_.step());
  await_plan();
}

void Trial::await_plan() const {
  const base::Deadline deadline(std::chrono::minutes(1));
  while (arena_.pool() && stats(pool()).planning != 0) {
    if (deadline.passed()) {
      base::fail(ETIMEDOUT, "planning took over a minute; run this on an idle machine");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void Trial::time_step() {
  const auto counts = [&] { return arena_.pool() ? stats(pool()) : fam_pool_stats{}; };
  // While the others ran, a plan's moves had the link for free and the caches went cold.
  losses_.push_back(network_.step());
  const fam_pool_stats before = counts();
  seconds_.push_back(seconds_of([&] { losses_.push_back(network_.step()); }));
  const fam_pool_stats after = counts();
  bytes_moved_.push_back(static_cast<double>(after.bytes_moved - before.bytes_moved));
  stalls_.push_back(static_cast<double>(after.stall_ns - before.stall_ns) / 1e9);
  await_plan();  // or it would take a core from the next one's turn
}

void Trial::verify() {
  if (arena_.pool()) {
    const fam_pool_stats counts = stats(pool());
    if (counts.touches + counts.excess_operators > 0 || counts.peak_hbm_bytes > setup_.budget ||
        (setup_.recomputes && arena_.peak() > setup_.budget)) {
      base::fail(EIO,
                 "a run used memory outside its {} bytes of HBM; report this as a fault in fam",
                 setup_.budget);
    }
    check(fam_pool_set_strict(pool().get(), 0));
  }
  bool same = network_.digest() == reference_.after(losses_.size()).digest;
  for (size_t step = 0; step < losses_.size(); ++step) {
    same = same && std::bit_cast<uint64_t>(losses_[step]) ==
                       std::bit_cast<uint64_t>(reference_.after(step + 1).loss);
  }
  if (!same || !(losses_.back() < losses_.front())) {
    base::fail(EIO, "a run {}; report this as a fault in fam",
               same ? "did not learn" : "differs from the plain one");
  }
}

Spread Trial::seconds() const {
  return {median(seconds_), std::ranges::min(seconds_), std::ranges::max(seconds_)};
}

double Trial::bytes_moved() const { return median(bytes_moved_); }

double Trial::stall_seconds() const { return median(stalls_); }

void take_turns(std::span<Trial* const> trials, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    for (Trial* const trial : trials) {
      trial->time_step();
    }
  }
}

}  // namespace fam::bench
