// SPDX-License-Identifier: MIT
#include "pool/device/directory.hpp"

namespace fam::pool::device {

Buffer& Directory::add(uint64_t size) {
  const Buffers::Part part = core_.buffers.allocate(size);
  Tenants& tenants = Tenants::of(*part.slab);
  Buffer* buffer = nullptr;
  try {
    buffer = &tenants.add(part, streams_.current());
    streams_.take(buffer->bytes());
    pin(*buffer);
  } catch (...) {
    if (buffer != nullptr) {
      tenants.remove(*buffer);
    }
    core_.buffers.release(part);
    throw;
  }
  ++count_;
  return *buffer;
}

void Directory::remove(Buffer& buffer) noexcept {
  const Buffers::Part part = buffer.part;
  streams_.give_up(buffer.bytes(), buffer.stream, buffer.recorded);
  if (buffer.uses > 0) {
    end_uses([&](const Use& use) { return use.buffer == &buffer; });
  }
  while (buffer.pins > 0) {
    remove_pin(buffer);
  }
  part.slab->anchored = false;
  Tenants::of(*part.slab).remove(buffer);
  core_.buffers.release(part);
  --count_;
}

Buffer* Directory::find(const void* address) const noexcept {
  const Placement* const place = regions_.placement_at(address);
  if (place == nullptr || place->slab == nullptr || place != place->slab->home.get()) {
    return nullptr;
  }
  return Tenants::of(*place->slab)
      .find(static_cast<const std::byte*>(address) - Range::of(*place).data());
}

Directory::Found Directory::bind(const Reference& reference) noexcept {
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

std::vector<Directory::Owned> Directory::list_movable() {
  std::vector<const Slab*> slabs;
  core_.residency.for_each([&](const Slab& slab) { slabs.push_back(&slab); });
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

void Directory::pin(Buffer& buffer) {
  core_.residency.pin(*buffer.part.slab, Intent::kWrite);
  ++buffer.pins;
}

void Directory::unpin(Buffer& buffer) noexcept {
  if (buffer.pins > buffer.uses + (buffer.owner == nullptr ? 1 : 0)) {
    remove_pin(buffer);
  }
}

void Directory::remove_pin(Buffer& buffer) noexcept {
  --buffer.pins;
  core_.residency.unpin(*buffer.part.slab);
}

void Directory::begin_use(Buffer& buffer, bool in_backward) {
  const std::thread::id thread = std::this_thread::get_id();
  if (buffer.last_user != thread) {
    pin(buffer);
    uses_.push_back({&buffer, thread, in_backward, core_.stepper.steps()});
    ++buffer.uses;
    buffer.last_user = thread;
  }
}

}  // namespace fam::pool::device
