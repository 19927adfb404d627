// SPDX-License-Identifier: MIT
// Training with too little HBM: at a quarter of the need, and at budgets from all to a tenth.
#include <unistd.h>

#include <array>
#include <filesystem>
#include <list>

#include <fmt/core.h>

#include "base/size.hpp"
#include "fambench/guests.hpp"
#include "fambench/own_fabric.hpp"
#include "fambench/training/trial.hpp"
#include "plan/recording.hpp"
#include "plan/simulate.hpp"

namespace fam::bench {
namespace {

constexpr int kRounds = 7;
constexpr int kSweepRounds = 3;
constexpr std::array kFractions = {1.0, 0.5, 0.35, 0.25, 0.15, 0.1};
// In bytes a second.
constexpr uint64_t kLink = 1'000'000'000;
constexpr std::array<uint64_t, 3> kOtherLinks = {500'000'000, 2'000'000'000, 4'000'000'000};
constexpr const char* kWorkload = "C++ trainer";
constexpr const char* kAllInHbm = "all in HBM";

// What all runs share.
class Bench {
 public:
  uint64_t budget(double fraction) {
    return static_cast<uint64_t>(fraction * static_cast<double>(reference_.need()));
  }
  // With room to spare, so that no slab is ever mapped anew.
  Trial::Setup roomy() { return {.budget = budget(1.25)}; }

  Trial* add(Trial::Setup setup, uint64_t link = kLink) {
    setup.link = link;
    return &trials_.emplace_back(fabric_, reference_, setup);
  }

  void run(int rounds) {
    std::vector<Trial*> all;
    for (Trial& trial : trials_) {
      all.push_back(&trial);
    }
    take_turns(all, rounds);
    for (Trial& trial : trials_) {
      trial.verify();
    }
  }

  void clear() { trials_.clear(); }

 private:
  OwnFabric own_;
  Fabric fabric_ = own_.attach();
  Reference reference_;
  std::list<Trial> trials_;
};

Row compare(std::string name, const Trial& trial, const Trial& baseline, std::string against) {
  const Spread ours = trial.seconds();
  const Spread theirs = baseline.seconds();
  Row row = cost(std::move(name), "ms", ours.median * 1e3, theirs.median * 1e3, std::move(against));
  row.note = fmt::format(
      "{:.0f} to {:.0f} ms, against {:.0f} to {:.0f}; a step moves {} and stalls for {:.0f} ms",
      ours.low * 1e3, ours.high * 1e3, theirs.low * 1e3, theirs.high * 1e3,
      base::format_size(static_cast<uint64_t>(trial.bytes_moved())), trial.stall_seconds() * 1e3);
  return row;
}

// The best speed that any plan could have, for the step as the pool recorded it.
double bound_of(const Trial& trial) {
  const auto file =
      std::filesystem::temp_directory_path() / fmt::format("fambench-{}.json", ::getpid());
  check(fam_pool_save_recording(trial.pool().get(), file.c_str()));
  const plan::Step step = plan::read_recording(file).step;
  std::filesystem::remove(file);
  return static_cast<double>(plan::compute_time(step)) /
         static_cast<double>(plan::link_bound(step));
}

Rows too_slow() {
  return {skipped("training", "ms", kAllInHbm, "a guest's arithmetic is too slow to tell")};
}

Rows run_quarter() {
  if (in_guest()) {
    return too_slow();
  }
  Bench bench;
  const uint64_t budget = bench.budget(0.25);
  const Trial& plain = *bench.add({});
  const Trial& whole = *bench.add(bench.roomy());
  const Trial& planned = *bench.add({.budget = budget});
  const Trial& swapping = *bench.add({.budget = budget, .policy = FAM_POLICY_SWAP});
  const Trial& lru = *bench.add({.budget = budget, .policy = FAM_POLICY_LRU});
  const Trial& recomputing = *bench.add({.budget = budget, .recomputes = true});
  bench.run(kRounds);

  const auto mebibytes = [](uint64_t bytes) { return static_cast<double>(bytes) / base::kMiB; };
  const std::string name = "training in a quarter of the HBM";
  // What the baseline would take if a move cost nothing but the link's time.
  const double ideal = whole.seconds().median + swapping.bytes_moved() / static_cast<double>(kLink);
  Rows rows = {
      figure("training's need", "MiB", mebibytes(bench.budget(1))),
      figure("training's largest operator", "MiB",
             mebibytes(stats(planned.pool()).largest_operator_bytes)),
      figure("training's link", "GB/s", static_cast<double>(kLink) / 1e9),
      compare(name, planned, whole, kAllInHbm),
      compare(name, planned, swapping, "synchronous swapping"),
      cost(name, "ms", planned.seconds().median * 1e3, ideal * 1e3, "ideal swapping (computed)"),
      compare(name, planned, lru, "LRU demand paging"),
      compare(name, planned, recomputing, "activation checkpointing"),
      compare("synchronous swapping in a quarter", swapping, whole, kAllInHbm),
      compare("training with all in HBM", whole, plain, "ordinary memory")};
  for (const uint64_t link : kOtherLinks) {
    bench.clear();
    const Trial& all = *bench.add(bench.roomy());
    const Trial& ours = *bench.add({.budget = budget}, link);
    const Trial& theirs = *bench.add({.budget = budget, .policy = FAM_POLICY_SWAP}, link);
    bench.run(kRounds);
    const std::string at = fmt::format("the same at {:g} GB/s", static_cast<double>(link) / 1e9);
    rows.push_back(compare(at, ours, all, kAllInHbm));
    rows.push_back(compare(at, ours, theirs, "synchronous swapping"));
  }
  return rows;
}

Row point(const std::string& policy, double fraction, const Trial* trial, const Trial& whole) {
  const std::string name = fmt::format("{} in {:.0f}% of the need", policy, fraction * 100);
  Row row = trial != nullptr ? compare(name, *trial, whole, kAllInHbm)
                             : skipped(name, "ms", kAllInHbm, "it cannot run in that budget");
  row.point = {.workload = kWorkload, .policy = policy, .budget_fraction = fraction};
  if (trial != nullptr) {
    row.point->speed = row.ratio;
    row.point->speed_low = whole.seconds().median / trial->seconds().high;
    row.point->speed_high = whole.seconds().median / trial->seconds().low;
  }
  return row;
}

Rows run_sweep() {
  if (in_guest()) {
    return too_slow();
  }
  Bench bench;
  Rows rows = {figure("the sweep's link", "GB/s", static_cast<double>(kLink) / 1e9)};
  for (const double fraction : kFractions) {
    const uint64_t budget = bench.budget(fraction);
    const Trial& whole = *bench.add(bench.roomy());
    const bool feasible = stats(whole.pool()).largest_operator_bytes <= budget;
    const auto with = [&](fam_policy policy) {
      return feasible ? bench.add({.budget = budget, .policy = policy}) : nullptr;
    };
    const std::array<std::pair<const char*, const Trial*>, 4> lines = {
        {{"planned", with(FAM_POLICY_PLANNED)},
         {"swap", with(FAM_POLICY_SWAP)},
         {"lru", with(FAM_POLICY_LRU)},
         {"checkpointing", Network::fits({}, budget)
                               ? bench.add({.budget = budget, .recomputes = true})
                               : nullptr}}};
    bench.run(kSweepRounds);
    for (const auto& [policy, trial] : lines) {
      rows.push_back(point(policy, fraction, trial, whole));
      rows.back().point->infeasible = !feasible;
    }
    if (feasible) {
      const double bound = bound_of(*lines[0].second);
      rows.push_back(figure(fmt::format("the link's bound in {:.0f}% of the need", fraction * 100),
                            "speed", bound));
      rows.back().point = {kWorkload, "bound", fraction, bound};
    }
    bench.clear();
  }
  return rows;
}

}  // namespace

Benchmark offload_benchmark() {
  return {"offload", "Training in a quarter of the HBM, against all of it and three baselines",
          run_quarter};
}

Benchmark budgets_benchmark() {
  return {"budgets", "The same at budgets from all to a tenth, for 'famctl plot'", run_sweep};
}

}  // namespace fam::bench
