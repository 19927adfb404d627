// SPDX-License-Identifier: MIT
// A copy of a pool's slabs for forked children, which must not share the tiers with their parent.
//
// The copy lies in files that are written once and that a child maps privately. So neither side
// sees the other's stores, and the parent may let go of the files at any time. A slab that lies in
// a file tier is copied to a file beside that one, which the kernel can page; any other to a memfd.
#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_map>

#include "base/fd.hpp"
#include "pool/host/slab_mapping.hpp"

namespace fam::pool::host {

// Its calls are made under the pool's lock, and take() also while no mapping can change.
class Snapshot {
 public:
  struct Source {
    SlabMapping* mapping = nullptr;
    std::string_view directory;  // of its tier
  };

  // Keeps the last copy if it is still right, so that the workers of a data loader share one. A
  // slab that cannot be copied is reported on stderr, since fork() has no way to fail.
  void take(std::span<const Source> sources) noexcept;
  // In the child: puts the slab's copy at its addresses. Without one, they fault.
  void install(SlabMapping& mapping) const noexcept;
  // In the child, after that: closes the files, so that only its mappings keep them.
  void abandon() noexcept;
  void clear() noexcept;

 private:
  struct File {
    base::Fd fd;
    uint64_t size = 0;
  };
  struct Copy {
    int fd = -1;
    Run run;
  };

  [[nodiscard]] bool is_current(SlabMapping& mapping) const noexcept;
  void add(const Source& source);
  void append(std::span<const std::byte> bytes, std::string_view directory);

  std::map<std::string, File> files_;  // by directory
  std::unordered_map<const std::byte*, Copy> copies_;
};

}  // namespace fam::pool::host
