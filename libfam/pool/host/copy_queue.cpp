// SPDX-License-Identifier: MIT
#include "pool/host/copy_queue.hpp"

#include <optional>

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
  const fam_transfer transfer{.op = FAM_TRANSFER_COPY,
                              .tag = tag,
                              .length = copy.size,
                              .dst = copy.to.offset,
                              .src = copy.from.offset,
                              .dst_handle = copy.to.handle,
                              .src_handle = copy.from.handle};
  checked(fam_queue_submit(queue_.get(), &transfer, 1));
}

std::span<fam_completion> CopyQueue::collect(std::span<fam_completion> room,
                                             std::chrono::nanoseconds patience) {
  const auto most = static_cast<uint32_t>(room.size());
  const int count = patience.count() > 0
                        ? fam_queue_wait(queue_.get(), room.data(), 1, most, patience.count())
                        : fam_queue_poll(queue_.get(), room.data(), most);
  return room.first(count == -ETIMEDOUT ? 0 : checked(count));
}

void CopyQueue::cancel(uint64_t tag) noexcept { fam_queue_cancel(queue_.get(), tag); }

void CopyQueue::close() noexcept {
  const std::scoped_lock held(closing_);
  queue_.reset();
}

}  // namespace fam::pool::host
