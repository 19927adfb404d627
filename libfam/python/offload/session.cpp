// SPDX-License-Identifier: MIT
#include "python/offload/session.hpp"

#include <pthread.h>

#include <cstdio>
#include <cstring>
#include <unordered_map>
#include <utility>

namespace fam::offload {
namespace {

// PyTorch wraps a Python number in a tensor. It is an argument, and no operand.
constexpr size_t kLargestNumber = 16;
constexpr uint32_t kPinToRead = FAM_PIN_IN_PLACE | FAM_PIN_READ_ONLY;

struct Buffer {
  std::shared_ptr<Session> session;
  size_t size = 0;
  uint64_t declared_in = 0;  // the last operator that has it
  bool written = false;      // by that one
  bool pinned = false;       // by us, where it lies
};

// One for the process, because a deleter gets nothing but an address.
struct Table {
  std::mutex mutex;  // never held while waiting for the GIL
  std::unordered_map<const void*, Buffer> buffers;
  std::vector<std::shared_ptr<Session>> open;
};

// Never destroyed, since static objects may own tensors.
Table& table() {
  static auto* const instance = new Table;
  return *instance;
}

thread_local std::shared_ptr<Session> owned;

int pin(const void* address, Buffer& buffer) noexcept {
  const int result =
      buffer.pinned ? 0 : fam_pool_pin(buffer.session->pool(), address, FAM_PIN_IN_PLACE);
  buffer.pinned = result == 0;
  return result;
}

void unpin(const void* address, Buffer& buffer) noexcept {
  if (std::exchange(buffer.pinned, false)) {
    fam_pool_unpin(buffer.session->pool(), address);
  }
}

template <typename Body>
void for_child(Body&& body) noexcept {
  try {
    body();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "libfam: offloaded tensors will fault in a forked child: %s\n",
                 error.what());
  }
}

}  // namespace

Session::Session(const Fabric& fabric, const Settings& settings) : strict_(settings.strict) {
  const auto options =
      detail::sized<fam_pool_options>({.tier_count = static_cast<uint32_t>(settings.tiers.size()),
                                       .tiers = settings.tiers.data(),
                                       .slab_size = settings.slab_size});
  fam_pool* created = nullptr;
  check(fam_pool_create(fabric.get(), &options, &created));
  pool_.reset(created);
  for (uint32_t tier = 0; tier < settings.links.size(); ++tier) {
    if (settings.links[tier] != 0) {
      check(fam_pool_set_link(pool(), tier, settings.links[tier]));
    }
  }
  check(fam_pool_set_policy(pool(), settings.policy));
  check(fam_pool_set_strict(pool(), static_cast<int>(strict_)));
}

std::shared_ptr<Session> Session::open(const Fabric& fabric, const Settings& settings) {
  auto session = std::make_shared<Session>(fabric, settings);
  // After the first pool has registered its own, so that ours may call into pools.
  static const int status = ::pthread_atfork(before_fork, after_fork, after_fork_in_child);
  if (status != 0) {
    throw std::bad_alloc();
  }
  {
    const std::scoped_lock held(table().mutex);
    table().open.push_back(session);
  }
  return owned = session;
}

Session* Session::of_this_thread() noexcept { return owned.get(); }

std::shared_ptr<Session> Session::of(const void* buffer) noexcept {
  const std::scoped_lock held(table().mutex);
  const auto found = table().buffers.find(buffer);
  return found != table().buffers.end() ? found->second.session : nullptr;
}

void Session::close() {
  if (!is_open()) {
    return;
  }
  const std::scoped_lock idle(operating_);
  // Held throughout, so that a fork sees either a pool or ordinary memory.
  const std::scoped_lock held(table().mutex);
  open_ = false;
  std::erase(table().open, shared_from_this());
  if (owned.get() == this && depth_ == 0) {
    owned.reset();
  }
  snapshot_.clear();
  unpin_all();
  // Should the next call fail, the buffers must still be good to use where they are.
  fam_pool_set_strict(pool(), 0);
  check(fam_pool_dissolve(pool()));
}

bool Session::begin(const char* name, std::span<const Operand> operands) noexcept {
  if (!is_open()) {
    return false;
  }
  if (is_paused()) {
    for (const Operand& operand : operands) {
      unmanaged_bytes_ += operand.size > kLargestNumber ? operand.size : 0;
    }
    return false;
  }
  if (depth_ == 0) {
    operating_.lock();
    ++operator_;
    if (!failure_.pending() && strictness_lifted_.exchange(false)) {
      fam_pool_set_strict(pool(), 1);
    }
  }
  try {
    collect(operands);
  } catch (const std::bad_alloc&) {
    // ignored: an operand that is not declared costs only time
  }
  if (depth_ == 0) {
    declared_ = declare(name);
  } else if (declared_ && !operands_.empty() && declare(name)) {
    fam_pool_end_operator(pool());
  }
  ++depth_;
  return true;
}

// Keeps the operands that the open operator does not have yet. Nested ones seldom bring any.
void Session::collect(std::span<const Operand> operands) {
  operands_.clear();
  const std::scoped_lock held(table().mutex);
  snapshot_.clear();
  for (const Operand& operand : operands) {
    const auto found = table().buffers.find(operand.buffer);
    if (found == table().buffers.end() || found->second.session.get() != this) {
      unmanaged_bytes_ += depth_ == 0 && operand.size > kLargestNumber ? operand.size : 0;
    } else if (Buffer& buffer = found->second;
               buffer.declared_in != operator_ || (operand.written && !buffer.written)) {
      buffer.declared_in = operator_;
      buffer.written = operand.written;
      operands_.push_back({operand.buffer, operand.written ? FAM_USE_WRITE : FAM_USE_READ});
    }
  }
}

bool Session::declare(const char* name) noexcept {
  const auto count = static_cast<uint32_t>(operands_.size());
  if (fam_pool_begin_operator(pool(), name, operands_.data(), count) == 0) {
    return true;
  }
  note_failure(fam_last_error());
  return fam_pool_begin_operator(pool(), name, operands_.data(), count) == 0;
}

void Session::end() noexcept {
  if (--depth_ == 0) {
    if (declared_) {
      fam_pool_end_operator(pool());
    }
    operating_.unlock();
  }
}

// Memory that no operator asks for stays ordinary: torch.load() has the kernel fill it.
Allocation Session::allocate(size_t size, bool may_fail) noexcept {
  if (depth_ == 0 || size == 0 || !is_open() || pauses_ > 0) {
    return {};
  }
  void* const buffer = failure_.pending() && may_fail ? nullptr : new_buffer(size);
  return buffer != nullptr || !may_fail ? Allocation{buffer} : failure_.take_as_allocation();
}

void* Session::new_buffer(size_t size) noexcept {
  void* address = nullptr;
  if (fam_pool_alloc(pool(), size, 0, &address) != 0) {
    note_failure(fam_last_error());
    return nullptr;
  }
  try {
    const std::scoped_lock held(table().mutex);
    const Buffer buffer{shared_from_this(), size, operator_, true};
    const auto added = table().buffers.emplace(address, buffer).first;
    if (pauses_ > 0) {
      pin(address, added->second);
    }
    return address;
  } catch (const std::exception&) {
    fam_pool_free(pool(), address);
    return nullptr;
  }
}

Allocation Session::copy_in(std::span<const std::byte> data, size_t offset) noexcept {
  if (!begin("offload", {})) {
    return {};
  }
  auto* const buffer = static_cast<std::byte*>(new_buffer(offset + data.size()));
  if (buffer != nullptr) {
    std::memcpy(buffer + offset, data.data(), data.size());
  }
  end();
  return buffer != nullptr ? Allocation{buffer} : failure_.take_as_allocation();
}

bool Session::release(void* buffer) noexcept {
  std::unique_lock held(table().mutex);
  const auto record = table().buffers.extract(buffer);
  held.unlock();
  if (record) {
    unpin(buffer, record.mapped());
    fam_pool_free(record.mapped().session->pool(), buffer);
  }
  return !record.empty();
}

void Session::between_operators(const void* buffer, void (*action)(void*), void* context) noexcept {
  const std::scoped_lock idle(operating_);
  // The pin is the pool's own, since a pause may end meanwhile. The action must not free it.
  const bool pinned = is_open() && fam_pool_pin(pool(), buffer, kPinToRead) == 0;
  action(context);
  if (pinned) {
    fam_pool_unpin(pool(), buffer);
  }
}

// The operator will run whatever we do, and in strict mode it might fault for ever.
void Session::note_failure(const char* message) noexcept {
  failure_.note(ENOSPC, message);
  if (strict_ && !strictness_lifted_.exchange(true)) {
    fam_pool_set_strict(pool(), 0);
  }
}

void Session::end_step() {
  if (is_open()) {
    check(fam_pool_end_step(pool()));
  }
}

void Session::pause() {
  const std::scoped_lock held(table().mutex);
  try {
    ++pauses_;
    pin_all();
  } catch (...) {
    if (--pauses_ == 0) {
      unpin_all();
    }
    throw;
  }
}

void Session::resume() noexcept {
  const std::scoped_lock held(table().mutex);
  if (--pauses_ == 0) {
    unpin_all();
  }
}

std::vector<std::span<std::byte>> Session::pin_all() {
  std::vector<std::span<std::byte>> pinned;
  for (auto& [address, buffer] : table().buffers) {
    if (buffer.session.get() == this && is_open()) {
      check(pin(address, buffer));
      pinned.emplace_back(static_cast<std::byte*>(const_cast<void*>(address)), buffer.size);
    }
  }
  return pinned;
}

void Session::unpin_all() noexcept {
  for (auto& [address, buffer] : table().buffers) {
    if (buffer.session.get() == this) {
      unpin(address, buffer);
    }
  }
}

void Session::before_fork() noexcept {
  table().mutex.lock();
  for (const auto& session : table().open) {
    for_child([&] {
      try {
        session->snapshot_.take(session->pin_all());
      } catch (...) {
        session->snapshot_.clear();
        throw;
      }
    });
  }
}

void Session::after_fork() noexcept {
  for (const auto& session : table().open) {
    if (session->pauses_ == 0) {
      session->unpin_all();
    }
  }
  table().mutex.unlock();
}

void Session::after_fork_in_child() noexcept {
  for (const auto& session : table().open) {
    session->open_ = false;
    session->failure_.abandon();
    for_child([&] { session->snapshot_.install(); });
  }
  table().open.clear();
  table().mutex.unlock();
}

}  // namespace fam::offload
