// SPDX-License-Identifier: MIT
#include "pool/host/copy_queue.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "fabric/channel_attachment.hpp"
#include "fabric/handles.hpp"

namespace fam::pool::host {
namespace {

int checked(int result) {
  if (result < 0) {
    throw base::Error(-result, fam_last_error());
  }
  return result;
}

// One node, on which nothing is paced.
fam_fabric lone_fabric() {
  const auto lone = sw::make_private_switch({.nodes = {sw::NodeSpec{}}});
  return {.attachment = fabric::attach_channel(sw::connect(lone, 0), FAM_ATTACHMENT_PRIVATE)};
}

}  // namespace

CopyQueue::Copy CopyQueue::Copy::split(uint64_t most) {
  const Copy piece{to, from, std::min(size, most)};
  for (End* const end : {&to, &from}) {
    end->offset += piece.size;
    end->file_offset += piece.size;
    end->memory += end->memory != nullptr ? piece.size : 0;
  }
  size -= piece.size;
  return piece;
}

CopyQueue::CopyQueue(fam_fabric* fabric) {
  std::optional<fam_fabric> own;
  if (fabric == nullptr) {
    fabric = &own.emplace(lone_fabric());
  }
  const fam_queue_options options{.struct_size = sizeof(options), .depth = kDepth};
  fam_queue* queue = nullptr;
  checked(fam_queue_create(fabric, &options, &queue));
  queue_.reset(queue);
}

uint32_t CopyQueue::add(fam_window* window) {
  uint32_t handle = 0;
  checked(fam_queue_add_window(queue_.get(), window, &handle));
  return handle;
}

void CopyQueue::remove(uint32_t handle) noexcept {
  const std::scoped_lock held(closing_);
  if (queue_) {
    fam_queue_remove_handle(queue_.get(), handle);
  }
}

void CopyQueue::submit(const Copy& copy, uint64_t tag) {
  if (!queue_) {
    base::fail(EIO,
               "an earlier move of this pool never ended; check the fabric, and make a new pool");
  }
  copy.is_direct() ? submit_to_disk(copy, tag) : submit_to_engine(copy, tag);
}

void CopyQueue::submit_to_engine(const Copy& copy, uint64_t tag) {
  // As a DMA engine would, it leaves the caches to the operators.
  const fam_transfer transfer{.op = FAM_TRANSFER_COPY,
                              .flags = FAM_TRANSFER_FLAG_STREAM,
                              .tag = tag,
                              .length = copy.size,
                              .dst = copy.to.offset,
                              .src = copy.from.offset,
                              .dst_handle = copy.to.handle,
                              .src_handle = copy.from.handle};
  checked(fam_queue_submit(queue_.get(), &transfer, 1));
  ++in_engine_;
}

void CopyQueue::submit_to_disk(const Copy& copy, uint64_t tag) {
  if (!disk_) {
    disk_.emplace(kDepth);
  }
  const bool writes = copy.to.file >= 0;
  const End& file = writes ? copy.to : copy.from;
  std::list<Direct> record{{copy, tag}};
  disk_->submit({.writes = writes,
                 .fd = file.file,
                 .offset = file.file_offset,
                 .memory = {(writes ? copy.from : copy.to).memory, copy.size},
                 .tag = reinterpret_cast<uintptr_t>(&record.front())});
  on_disk_.splice(on_disk_.end(), record);
}

// With both at work it waits for the engine, whose copies are the shorter.
std::span<fam_completion> CopyQueue::collect(std::span<fam_completion> room,
                                             std::chrono::nanoseconds patience) {
  const std::chrono::nanoseconds none{};
  size_t count = on_disk_.empty() ? 0 : collect_from_disk(room, in_engine_ == 0 ? patience : none);
  if (in_engine_ > 0 && count < room.size()) {
    count += collect_from_engine(room.subspan(count), count == 0 ? patience : none);
  }
  return room.first(count);
}

size_t CopyQueue::collect_from_engine(std::span<fam_completion> room,
                                      std::chrono::nanoseconds patience) {
  const auto most = static_cast<uint32_t>(room.size());
  const int result = patience.count() > 0
                         ? fam_queue_wait(queue_.get(), room.data(), 1, most, patience.count())
                         : fam_queue_poll(queue_.get(), room.data(), most);
  const size_t count = result == -ETIMEDOUT ? 0 : checked(result);
  in_engine_ -= count;
  return count;
}

// The engine repeats what direct I/O has refused or cut short. It needs no alignment, waits for a
// link, and knows which fault lies behind a bad address.
size_t CopyQueue::collect_from_disk(std::span<fam_completion> room,
                                    std::chrono::nanoseconds patience) {
  size_t count = 0;
  while (count < room.size()) {
    const std::optional<DiskQueue::Result> result = disk_->take(std::exchange(patience, {}));
    if (!result) {
      break;
    }
    const auto [copy, tag] = forget(result->tag);
    if (result->count == static_cast<int64_t>(copy.size)) {
      room[count++] = {.tag = tag};
    } else if (result->count == -EIO || result->count == -ENOSPC || result->count == -EDQUOT) {
      room[count++] = {.tag = tag, .status = static_cast<int32_t>(result->count)};
    } else {
      submit_to_engine(copy, tag);
    }
  }
  return count;
}

CopyQueue::Direct CopyQueue::forget(uint64_t record) {
  const auto found = std::ranges::find(
      on_disk_, record, [](const Direct& each) { return reinterpret_cast<uintptr_t>(&each); });
  const Direct direct = *found;
  on_disk_.erase(found);
  return direct;
}

void CopyQueue::cancel(uint64_t tag) noexcept { fam_queue_cancel(queue_.get(), tag); }

// A disk's work cannot be called off. The kernel's block layer has the deadline.
void CopyQueue::close() noexcept {
  while (!on_disk_.empty()) {
    if (const std::optional<DiskQueue::Result> result = disk_->take(std::chrono::seconds(1))) {
      forget(result->tag);
    }
  }
  disk_.reset();
  in_engine_ = 0;
  const std::scoped_lock held(closing_);
  queue_.reset();
}

}  // namespace fam::pool::host
