// SPDX-License-Identifier: MIT
#include "step/replay.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace fam::step {
namespace {

// For each block that `ours` inherited, the one that `theirs` did: the same slab, or one like it.
std::vector<uint32_t> pair_inherited(const Trace& ours, const Trace& theirs) {
  std::unordered_map<uint64_t, uint32_t> by_serial;
  for (uint32_t index = 0; index < ours.inherited; ++index) {
    by_serial.emplace(ours.blocks[index].serial, index);
  }
  std::vector<uint32_t> same(ours.inherited, kNone);
  std::vector<uint32_t> targets;
  for (uint32_t index = 0; index < theirs.inherited; ++index) {
    if (const auto found = by_serial.find(theirs.blocks[index].serial); found != by_serial.end()) {
      same[found->second] = index;
    } else {
      targets.push_back(index);
    }
  }
  std::vector<uint32_t> sources;
  for (uint32_t index = 0; index < ours.inherited; ++index) {
    if (same[index] == kNone) {
      sources.push_back(index);
    }
  }
  const std::vector<uint32_t> alike = pair_by_size(ours, sources, theirs, std::move(targets));
  for (const uint32_t index : sources) {
    same[index] = alike[index];
  }
  return same;
}

}  // namespace

Replay::Replay(std::shared_ptr<const CompiledPlan> compiled, const Recorder& recorder,
               uint32_t position)
    : compiled_(std::move(compiled)),
      blocks_(compiled_->lives.size()),
      tasks_(2 * compiled_->plan().moves.size()),
      lanes_(compiled_->lanes.size()),
      allocated_(compiled_->trace->blocks.size()),
      position_(position),
      first_serial_(recorder.trace().first_serial),
      next_birth_(compiled_->trace->inherited),
      end_of_births_(compiled_->trace->operators[0].first_block) {
  misplaced_.reserve(blocks_.size());
  seek();
  bind_all(recorder);
  find_misplaced();
}

Replay::~Replay() {
  for (const Block& block : blocks_) {
    if (block.slab != nullptr) {
      block.slab->block = kNone;
    }
  }
}

// Takes the moves before the position as done, and finds where the plan has each block by then.
void Replay::seek() {
  std::vector<uint32_t> last_move(blocks_.size());  // when it started
  for (size_t block = 0; block < blocks_.size(); ++block) {
    blocks_[block].away = !compiled_->plan().start[block].resident;
  }
  const int64_t count = move_count();
  for (int64_t number = -count; number < count; ++number) {
    const plan::Move& move = planned(number);
    task(number).started = number < 0 || move.after < position_;
    if (number >= 0 && move.after < position_) {
      blocks_[move.block].away = move.leaves();
      last_move[move.block] = move.after;
    }
  }
  for (size_t block = 0; block < blocks_.size(); ++block) {
    const CompiledPlan::Life& life = compiled_->lives[block];
    const auto since = [&](uint32_t op) { return op >= last_move[block] && op < position_; };
    if (since(life.born) || std::ranges::any_of(life.uses, since)) {
      blocks_[block].away = false;
    }
  }
}

void Replay::bind_all(const Recorder& recorder) {
  const Trace& so_far = recorder.trace();
  const Trace& theirs = *compiled_->trace;
  const std::vector<uint32_t> inherited = pair_inherited(so_far, theirs);
  // The older slabs first, so that their successors displace them.
  for (const bool old : {true, false}) {
    for (Slab* const slab : recorder.live()) {
      if (slab->traced == kNone || (slab->traced < so_far.inherited) != old) {
        continue;
      }
      const size_t index =
          old ? inherited[slab->traced] : slab->traced - so_far.inherited + theirs.inherited;
      if (index < theirs.blocks.size()) {
        bind(*slab, compiled_->block_of[index]);
      }
    }
  }
}

void Replay::bind(Slab& slab, uint32_t block) noexcept {
  if (block != kNone && slab.block != block) {
    died(slab);
    if (Slab* const displaced = std::exchange(blocks_[block].slab, &slab)) {
      displaced->block = kNone;
    }
    slab.block = block;
  }
}

void Replay::find_misplaced() noexcept {
  misplaced_.clear();
  for (uint32_t index = 0; index < blocks_.size(); ++index) {
    const auto [slab, away] = blocks_[index];
    if (slab != nullptr && !away && !slab->resident &&
        compiled_->distance(index, position_) != kNone) {
      misplaced_.push_back(index);
    }
  }
  std::ranges::sort(misplaced_, std::greater(),
                    [&](uint32_t block) { return compiled_->distance(block, position_); });
}

void Replay::begin(uint32_t op) noexcept {
  const Trace& trace = *compiled_->trace;
  operator_ = op;
  next_use_ = trace.operators[op].first_use;
  end_of_uses_ = trace.end_of_uses(op);
  next_birth_ = trace.operators[op].first_block;
  end_of_births_ =
      op + 1 < compiled_->length() ? trace.operators[op + 1].first_block : trace.blocks.size();
}

void Replay::use(Slab& slab) noexcept {
  if (next_use_ < end_of_uses_) {
    if (const uint32_t block = compiled_->use_block[next_use_++]; block != kNone) {
      bind(slab, block);
      blocks_[block].away = false;
    }
  }
}

// Threads may allocate in another order than they did, so the size comes first.
std::optional<size_t> Replay::expected_birth(uint64_t size) const noexcept {
  constexpr size_t kLookAhead = 64;
  if (next_birth_ >= end_of_births_) {
    return std::nullopt;
  }
  const size_t end = std::min(end_of_births_, next_birth_ + kLookAhead);
  for (size_t index = next_birth_; index < end; ++index) {
    if (!allocated_[index] && compiled_->trace->blocks[index].size == size) {
      return index;
    }
  }
  return next_birth_;
}

void Replay::born(Slab& slab) noexcept {
  if (const std::optional<size_t> chosen = expected_birth(slab.size)) {
    allocated_[*chosen] = true;
    bind(slab, compiled_->block_of[*chosen]);
    blocks_[slab.block].away = false;
  }
  while (next_birth_ < end_of_births_ && allocated_[next_birth_]) {
    ++next_birth_;
  }
}

std::optional<plan::Extent> Replay::place_of(const Slab& slab) const {
  return compiled_->place(slab.block, operator_, slab.size);
}

std::optional<plan::Extent> Replay::place_of_new(uint64_t size) const {
  const std::optional<size_t> chosen = expected_birth(size);
  return chosen ? compiled_->place(compiled_->block_of[*chosen], operator_, size) : std::nullopt;
}

void Replay::died(Slab& slab) noexcept {
  if (slab.block != kNone) {
    blocks_[std::exchange(slab.block, kNone)].slab = nullptr;
  }
}

void Replay::next_step(const Recorder& recorder) noexcept {
  const int64_t count = move_count();
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    // A whole step late, a move is of no use any more.
    for (auto number = head(lane); number && *number < 0; number = head(lane)) {
      started(*number);
    }
    lanes_[lane].behind = true;
  }
  for (int64_t number = 0; number < count; ++number) {
    task(number - count) = std::exchange(task(number), {});
  }
  std::fill(allocated_.begin(), allocated_.end(), false);
  position_ = operator_ = 0;
  first_serial_ = recorder.trace().first_serial;
  next_birth_ = compiled_->trace->inherited;
  end_of_births_ = compiled_->trace->operators[0].first_block;
  find_misplaced();
}

const plan::Move& Replay::planned(int64_t number) const {
  const std::vector<plan::Move>& moves = compiled_->plan().moves;
  return moves[number < 0 ? number + std::ssize(moves) : number];
}

// The lane's first move that has not started.
std::optional<int64_t> Replay::head(size_t lane) noexcept {
  const std::vector<uint32_t>& moves = compiled_->lanes[lane];
  for (Lane& cursor = lanes_[lane];;) {
    if (cursor.next == moves.size()) {
      if (!cursor.behind) {
        return std::nullopt;
      }
      cursor = {};
    }
    const int64_t number = moves[cursor.next] - (cursor.behind ? move_count() : 0);
    if (!task(number).started) {
      return number;
    }
    ++cursor.next;
  }
}

bool Replay::has_ended(int64_t number) const {
  const Task& found = task(number);
  return found.started && (!found.fence || found.fence->passed);
}

bool Replay::has_room(int64_t number) const noexcept {
  return std::ranges::all_of(planned(number).waits_for, [&](int64_t earlier) {
    earlier -= number < 0 ? move_count() : 0;
    return earlier < -move_count() || has_ended(earlier);
  });
}

// Executors keep each lane in order, so a move need not wait here for the one before it.
std::optional<int64_t> Replay::due(bool waits, Lanes blocked) noexcept {
  std::optional<int64_t> first;
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    const std::optional<int64_t> number = head(lane);
    if (number && (!first || *number < *first) && !blocked[planned(*number).lane] &&
        (*number < 0 || planned(*number).after <= position_) && (!waits || has_room(*number))) {
      first = number;
    }
  }
  return first;
}

void Replay::started(int64_t number, std::shared_ptr<const Fence> fence) noexcept {
  task(number) = {true, std::move(fence)};
  blocks_[planned(number).block].away = planned(number).leaves();
}

Slab* Replay::misplaced() noexcept {
  for (; !misplaced_.empty(); misplaced_.pop_back()) {
    const auto [slab, away] = blocks_[misplaced_.back()];
    if (slab != nullptr && !away && !slab->resident) {
      return slab;
    }
  }
  return nullptr;
}

uint64_t Replay::rank(const Slab& slab) const noexcept {
  if (slab.block == kNone) {
    return slab.serial < first_serial_ ? kStray : 1;
  }
  const uint32_t distance = compiled_->distance(slab.block, position_);
  const CompiledPlan::Life& life = compiled_->lives[slab.block];
  const bool outlived = life.dies < position_ && (life.born <= life.dies || position_ < life.born);
  return blocks_[slab.block].away || outlived ? kStray : uint64_t{distance} + 1;
}

}  // namespace fam::step
