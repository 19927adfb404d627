// SPDX-License-Identifier: MIT
// What cuBLAS keeps between calls: memory for each thread and stream, which no storage owns.
#pragma once

#include <cstddef>
#include <span>

namespace fam::softgpu {

constexpr size_t kDefaultWorkspaceSize = size_t{16} << 10;

// That of this thread and its current stream. The first call takes it from the current allocator.
std::span<std::byte> workspace();
void free_workspaces();
// Frees those that exist, if the size changes. With a size of 0 there are none.
void set_workspace_size(size_t size);

}  // namespace fam::softgpu
