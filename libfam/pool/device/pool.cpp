// SPDX-License-Identifier: MIT
#include "pool/device/pool.hpp"

#include <algorithm>

#include "base/deadline.hpp"
#include "base/text.hpp"

namespace fam::pool::device {
namespace {

// Of each tier's budget.
constexpr double kQuarantinedShare = 0.25;
// Far longer than it takes to launch an operator, unless that waits for the caller.
constexpr auto kContentionPatience = std::chrono::milliseconds(100);

class Frozen {
 public:
  Frozen(Residency& residency, bool applies) : residency_(applies ? &residency : nullptr) {
    if (residency_ != nullptr) {
      residency_->freeze();
    }
  }
  Frozen(const Frozen&) = delete;
  Frozen& operator=(const Frozen&) = delete;
  ~Frozen() {
    if (residency_ != nullptr) {
      residency_->thaw();
    }
  }

 private:
  Residency* residency_;
};

}  // namespace

Pool::Pool(std::unique_ptr<Device> device, Owners& owners, Config config)
    : device_(std::move(device)),
      owners_(owners),
      config_(checked(std::move(config), *device_)),
      events_(*device_),
      streams_(*device_, events_),
      timeline_(*device_, events_, streams_, journal_),
      repointer_({*device_, events_, streams_, timeline_, owners, usage_}),
      core_(make_tiers(config_, *device_, regions_, timeline_, usage_.backed_bytes),
            {config_.slab_size, kAlignment}, repointer_, timeline_, journal_),
      quarantine_(*device_, streams_) {
  core_.steps.set_policy(config_.debug ? FAM_POLICY_LRU : config_.policy);
  core_.operators.set_excess(config_.strict && !config_.debug ? Operators::Excess::kRefused
                                                              : Operators::Excess::kWithinBudget);
  if (config_.debug) {
    repointer_.use_quarantine(quarantine_);
  }
  // The streams that the program has used so far are unknown.
  device_->synchronize();
}

Pool::~Pool() {
  core_.residency.cancel_all();
  drain(*device_);
}

std::unique_lock<std::mutex> Pool::lock() noexcept {
  std::unique_lock held(mutex_);
  if (has_freed_.load(std::memory_order_acquire)) {
    {
      const std::scoped_lock queue(freed_mutex_);
      freeing_.swap(freed_);
      has_freed_.store(false, std::memory_order_relaxed);
    }
    for (const void* const address : freeing_) {
      release(address);
    }
    freeing_.clear();
  }
  return held;
}

// An owner may die while the pool has its lock and waits for the owner's interpreter, or inside the
// pool's own call of Owners::release().
bool Pool::free(void* address) noexcept {
  if (!owns(address)) {
    return false;
  }
  try {
    const std::scoped_lock queue(freed_mutex_);
    freed_.push_back(address);
    has_freed_.store(true, std::memory_order_release);
  } catch (const std::bad_alloc&) {
    // ignored: the buffer stays until the pool goes
  }
  if (closed_) {
    const auto held = lock();
  }
  return true;
}

void Pool::release(const void* address) noexcept {
  Buffer* const buffer = find(address);
  if (buffer == nullptr) {
    return;
  }
  const Buffers::Part part = buffer->part;
  Tier& tier = part.slab->tier();
  if (!closed_) {
    streams_.give_up(buffer->bytes(), buffer->stream, buffer->recorded);
  }
  if (buffer->uses > 0) {
    end_uses([&](const Use& use) { return use.buffer == buffer; });
  }
  while (buffer->pins > 0) {
    remove_pin(*buffer);
  }
  part.slab->anchored = false;
  Tenants::of(*part.slab).remove(*buffer);
  core_.buffers.release(part);
  --buffers_;
  if (closed_) {
    tier.trim();
  }
}

Buffer* Pool::find(const void* address) noexcept {
  const Placement* const place = regions_.placement_at(address);
  if (place == nullptr || place->slab == nullptr || place != place->slab->home.get()) {
    return nullptr;
  }
  return Tenants::of(*place->slab)
      .find(static_cast<const std::byte*>(address) - Range::of(*place).data());
}

Pool::Found Pool::find_and_bind(const Reference& reference) noexcept {
  const auto [address, is_owned] = owners_.locate(reference.holder);
  Buffer* const buffer = find(address);
  if (buffer != nullptr && is_owned) {
    Slab& slab = *buffer->part.slab;
    slab.anchored = false;
    if (buffer->owner != reference.holder) {
      const bool is_first = buffer->owner == nullptr;
      Tenants::of(slab).set_owner(*buffer, reference.holder);
      if (is_first) {
        remove_pin(*buffer);
      }
    }
  }
  return {buffer, is_owned};
}

void Pool::add_pin(Buffer& buffer) {
  core_.residency.pin(*buffer.part.slab, Intent::kWrite);
  ++buffer.pins;
}

void Pool::remove_pin(Buffer& buffer) noexcept {
  --buffer.pins;
  core_.residency.unpin(*buffer.part.slab);
}

void* Pool::allocate(uint64_t size, Stream stream) {
  if (size > base::kMaxSize) {
    base::fail(ENOSPC, "a buffer cannot have {} bytes; ask for {} at most", size,
               base::format_size(base::kMaxSize));
  }
  const auto held = lock();
  if (closed_) {
    return nullptr;
  }
  streams_.see(stream);
  const bool in_operator = core_.operators.has_own();
  const Frozen frozen(core_.residency, !in_operator);
  const Buffers::Part part = core_.buffers.allocate(size);
  Tenants& tenants = Tenants::of(*part.slab);
  Buffer* buffer = nullptr;
  try {
    buffer = &tenants.add(part, stream);
    streams_.take(buffer->bytes());
    add_pin(*buffer);
  } catch (...) {
    if (buffer != nullptr) {
      tenants.remove(*buffer);
    }
    core_.buffers.release(part);
    throw;
  }
  ++buffers_;
  if (in_operator && operator_thread_ == std::this_thread::get_id()) {
    tenants.declared_in = operator_;
  }
  return buffer->bytes().data();
}

void Pool::record_stream(const void* address, Stream stream) {
  const auto held = lock();
  if (Buffer* const buffer = closed_ ? nullptr : find(address)) {
    streams_.see(stream);
    if (std::ranges::find(buffer->recorded, stream) == buffer->recorded.end()) {
      buffer->recorded.push_back(stream);
    }
  }
}

// Keeps those that the thread's operator does not have yet. False if one has no owner and may move.
bool Pool::list_operands(std::span<const Reference> operands, bool nested) {
  const bool knows_its_own = nested && operator_thread_ == std::this_thread::get_id();
  bool all_known = true;
  operands_.clear();
  foreign_bytes_ = 0;
  for (const Reference& operand : operands) {
    const auto [buffer, is_owned] = find_and_bind(operand);
    if (buffer == nullptr) {
      foreign_bytes_ += operand.size;
      continue;
    }
    Slab& slab = *buffer->part.slab;
    uint64_t& declared_in = Tenants::of(slab).declared_in;
    if (!is_owned) {
      all_known = all_known && buffer->pins > 0;
    } else if (!knows_its_own || declared_in != operator_ ||
               (operand.written && !slab.pinned_for_stores)) {
      operands_.push_back({&slab, operand.written ? plan::Access::kWrite : plan::Access::kRead});
    }
  }
  return all_known;
}

// PyTorch before 2.13 does not survive two threads that end one storage's watch at once.
bool Pool::is_contended() const {
  return std::ranges::any_of(operands_, [](const Operators::Operand& operand) {
    return operand.slab->holds > 0 && operand.slab->mapping->watched();
  });
}

Hold Pool::begin(std::string_view name, std::span<const Reference> operands, Stream stream) {
  auto held = lock();
  const bool nested = core_.operators.has_own();
  if (!nested) {
    end_uses([](const Use& use) { return use.thread == std::this_thread::get_id(); });
  }
  bool all_known = list_operands(operands, nested);
  for (std::optional<base::Deadline> deadline; !nested && is_contended();) {
    if ((deadline ? *deadline : deadline.emplace(kContentionPatience)).passed()) {
      break;
    }
    held.unlock();
    std::this_thread::yield();
    held = lock();
    all_known = list_operands(operands, nested);
  }
  if (closed_) {
    return Hold::kNothing;
  }
  streams_.see(stream);
  for (const Reference& operand : nested ? std::span<const Reference>() : operands) {
    unmanaged_bytes_ += core_.residency.frozen() ? operand.size : 0;
  }
  unmanaged_bytes_ += nested || core_.residency.frozen() ? 0 : foreign_bytes_;
  if (!all_known || core_.residency.frozen()) {
    return freeze_for(operands);
  }
  if (nested && operands_.empty()) {
    return Hold::kNothing;
  }
  if (!nested && config_.debug) {
    scramble();
  }
  core_.operators.begin(name, operands_);
  if (!nested) {
    ++operator_;
    operator_thread_ = std::this_thread::get_id();
  }
  if (operator_thread_ == std::this_thread::get_id()) {
    for (const Operators::Operand& operand : operands_) {
      Tenants::of(*operand.slab).declared_in = operator_;
    }
  }
  return Hold::kOperands;
}

// A kernel that declares its writes may take their addresses as constants, as CUDA's foreach does.
Hold Pool::freeze_for(std::span<const Reference> operands) noexcept {
  for (const Reference& operand : operands) {
    if (const Buffer* const buffer = find_and_bind(operand).buffer; buffer && operand.written) {
      Tenants::of(*buffer->part.slab).open_for_stores();
    }
  }
  core_.residency.freeze();
  return Hold::kEverything;
}

Hold Pool::freeze(std::optional<Stream> stream, std::span<const Reference> operands) noexcept {
  const auto held = lock();
  try {
    if (stream && !closed_) {
      streams_.see(*stream);
    }
  } catch (const std::exception&) {
    // ignored: the next allocation on the stream meets the same error
  }
  return freeze_for(operands);
}

void Pool::end(Hold hold, std::span<const Reference> results) noexcept {
  const auto held = lock();
  for (const Reference& result : results) {
    find_and_bind(result);
  }
  if (hold == Hold::kEverything) {
    core_.residency.thaw();
  } else if (hold == Hold::kOperands) {
    core_.operators.end();
  }
}

void Pool::note_use(const Reference& reference, Stream stream, bool in_backward) {
  const auto held = lock();
  Buffer* const buffer = closed_ ? nullptr : find_and_bind(reference).buffer;
  if (buffer == nullptr) {
    return;
  }
  streams_.see(stream);
  core_.operators.note_use(*buffer->part.slab, plan::Access::kWrite);
  const Use use{buffer, std::this_thread::get_id(), in_backward, core_.stepper.steps()};
  if (buffer->uses == 0 || buffer->last_user != use.thread) {
    const Frozen frozen(core_.residency, true);
    uses_.push_back(use);
    add_pin(*buffer);
    ++buffer->uses;
    buffer->last_user = use.thread;
  }
}

template <typename Ends>
void Pool::end_uses(Ends ends) noexcept {
  std::erase_if(uses_, [&](const Use& use) {
    if (!ends(use)) {
      return false;
    }
    --use.buffer->uses;
    use.buffer->last_user = {};
    remove_pin(*use.buffer);
    return true;
  });
}

void Pool::end_backward() noexcept {
  const auto held = lock();
  end_uses([](const Use& use) { return use.in_backward; });
}

// A thread that has launched nothing for a whole step is not about to.
void Pool::end_step() {
  const auto held = lock();
  if (!closed_) {
    end_uses([&](const Use& use) {
      return use.thread == std::this_thread::get_id() || use.in_backward ||
             use.step < core_.stepper.steps();
    });
    core_.end_step();
    check_quarantine(0);
  }
}

// What lies on the host moves too if its address was asked for.
void Pool::scramble() {
  check_quarantine(kQuarantinedShare);
  std::vector<Slab*> slabs;
  core_.residency.for_each([&](Slab& slab) {
    if (slab.movable() && (slab.resident || !slab.mapping->watched())) {
      slabs.push_back(&slab);
    }
  });
  for (Slab* const slab : slabs) {
    if (core_.migrator.try_raise(*slab, 0, Intent::kWrite) &&
        core_.evictor.start_eviction(*slab, std::nullopt)) {
      core_.residency.complete(*slab);
    }
  }
}

void Pool::verify() {
  const auto held = lock();
  check_quarantine(0);
}

void Pool::check_quarantine(double share) {
  if (const std::optional<uint32_t> label = quarantine_.release(share)) {
    base::fail(EFAULT,
               "something wrote to {} through a pointer that it had kept across an operator; have "
               "that code run inside `with tiers.pin(tensor):`",
               base::quote(journal_.labels()[*label]));
  }
}

bool Pool::pin(const Reference& reference, Stream stream) {
  const auto held = lock();
  const auto [buffer, is_owned] = find_and_bind(reference);
  if (buffer == nullptr) {
    return false;
  }
  if (!closed_) {
    streams_.see(stream);
  }
  const Frozen frozen(core_.residency, !is_owned);
  core_.migrator.try_raise(*buffer->part.slab, 0, Intent::kWrite);
  add_pin(*buffer);
  return true;
}

void Pool::unpin(const void* address) noexcept {
  const auto held = lock();
  if (Buffer* const buffer = find(address);
      buffer != nullptr && buffer->pins > buffer->uses + (buffer->owner == nullptr ? 1 : 0)) {
    remove_pin(*buffer);
  }
}

void Pool::set_label(const void* address, std::string_view label) noexcept {
  const auto held = lock();
  if (const Buffer* const buffer = find(address)) {
    core_.set_label(*buffer->part.slab, label.substr(0, FAM_LABEL_MAX));
  }
}

void Pool::withhold(uint64_t size) {
  const auto held = lock();
  auto& tier = static_cast<DeviceTier&>(core_.residency.tier(0));
  const Run run = tier.top(size);
  if (run.offset < config_.slab_size) {
    base::fail(ENOSPC,
               "the budget is {}, and the process holds {} on the GPU that is not the model's; "
               "raise the budget, or free those tensors, or make them inside the block",
               base::format_size(tier.budget()), base::format_size(size));
  }
  Evictor::Search search = core_.evictor.new_search();
  search.zone = {run.offset, run.end()};
  const auto is_clear = [&] { return tier.arena()->occupants_of(run).empty(); };
  if (!is_clear() && !(core_.evictor.make_room(0, run.size, search) && is_clear())) {
    core_.evictor.fail_full(run.size, tier.name());
  }
  withheld_ = tier.withhold(run);
  core_.operators.set_withheld(run.size);
}

void Pool::copy(void* to, const void* from, uint64_t size) {
  const auto held = lock();
  device_->synchronize();
  device_->copy(Stream{}, static_cast<std::byte*>(to), static_cast<const std::byte*>(from), size);
  device_->synchronize();
}

void Pool::synchronize() {
  const auto held = lock();
  device_->synchronize();
}

std::vector<Pool::Owned> Pool::close() {
  const auto held = lock();
  if (closed_) {
    return {};
  }
  Residency& residency = core_.residency;
  end_uses([](const Use&) { return true; });
  residency.cancel_all();
  residency.freeze();
  drain(*device_);
  closed_ = true;
  timeline_.close();
  streams_.forget_uses();
  events_.trim();
  core_.stepper.retire();
  quarantine_.clear();
  withheld_.reset();
  for (uint32_t index = 1; index < residency.tier_count(); ++index) {
    static_cast<PinnedTier&>(residency.tier(index)).close();
  }
  residency.trim();

  std::vector<const Slab*> slabs;
  residency.for_each([&](const Slab& slab) { slabs.push_back(&slab); });
  std::ranges::sort(slabs, {}, &Slab::serial);
  std::vector<Owned> movable;
  for (const Slab* const slab : slabs) {
    for (const auto& [offset, buffer] : Tenants::of(*slab).buffers()) {
      if (buffer.pins == 0) {
        movable.push_back({buffer.bytes().data(), buffer.owner, buffer.part.run.size});
      }
    }
  }
  for (const Owned& buffer : movable) {
    owners_.remember(buffer.owner);
  }
  return movable;
}

bool Pool::is_on_device(const void* address) {
  const auto held = lock();
  const Buffer* const buffer = find(address);
  return buffer != nullptr && buffer->part.slab->resident;
}

bool Pool::is_finished() noexcept {
  if (!closed_) {
    return false;
  }
  const auto held = lock();
  return buffers_ == 0;
}

Device::Capacity Pool::capacity() {
  const auto held = lock();
  return device_->capacity();
}

fam_pool_stats Pool::stats() {
  const auto held = lock();
  return core_.stats();
}

uint64_t Pool::unmanaged_bytes() {
  const auto held = lock();
  return unmanaged_bytes_;
}

plan::Recording Pool::recording() {
  const auto held = lock();
  return core_.recording();
}

}  // namespace fam::pool::device
