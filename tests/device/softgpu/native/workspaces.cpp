// SPDX-License-Identifier: MIT
#include "workspaces.hpp"

#include <c10/core/Allocator.h>

#include <atomic>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "driver.hpp"

namespace fam::softgpu {
namespace {

using Workspaces = std::map<std::pair<std::thread::id, uintptr_t>, c10::DataPtr>;

std::atomic<size_t> workspace_size = kDefaultWorkspaceSize;
// The allocator is never called with this held, since it may call free_workspaces().
std::mutex workspaces_mutex;
Workspaces& workspaces = *new Workspaces;

}  // namespace

std::span<std::byte> workspace() {
  const size_t size = workspace_size;
  const std::pair key(std::this_thread::get_id(), current_stream());
  std::unique_lock lock(workspaces_mutex);
  auto found = workspaces.find(key);
  if (found == workspaces.end()) {
    lock.unlock();
    c10::DataPtr memory = c10::GetAllocator(kType)->allocate(size);
    lock.lock();
    found = workspaces.emplace(key, std::move(memory)).first;
  }
  return {static_cast<std::byte*>(found->second.get()), size};
}

void free_workspaces() {
  Workspaces freed;
  const std::scoped_lock lock(workspaces_mutex);
  freed.swap(workspaces);
}

void set_workspace_size(size_t size) {
  if (workspace_size.exchange(size) != size) {
    free_workspaces();
  }
}

}  // namespace fam::softgpu
