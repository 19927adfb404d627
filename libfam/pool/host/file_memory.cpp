// SPDX-License-Identifier: MIT
// Tiers in a sparse file without a name: a memfd for ordinary memory, or a file on a disk.
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/text.hpp"
#include "pool/host/file_view.hpp"
#include "pool/host/memory.hpp"
#include "pool/host/nameless_file.hpp"
#include "pool/host/numa_node.hpp"

namespace fam::pool::host {
namespace {

using base::kPageSize;

// Says whether reads and writes now pass the page cache by. On tmpfs it is all that there is.
bool make_direct(int fd) {
  struct statfs kind {};
  return ::fstatfs(fd, &kind) == 0 && kind.f_type != TMPFS_MAGIC &&
         ::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_DIRECT) == 0;
}

class FileMemory final : public Memory {
 public:
  // `directory` is empty for RAM.
  FileMemory(base::Fd fd, uint64_t size, std::string directory, std::string name,
             std::optional<NumaNode> node = std::nullopt)
      : fd_(std::move(fd)),
        view_(fd_.get(), size,
              [node](std::span<std::byte> segment) {
                if (node) {
                  node->bind(segment);
                }
              }),
        directory_(std::move(directory)),
        name_(std::move(name)),
        node_(node),
        is_direct_(!directory_.empty() && make_direct(fd_.get())) {
    if (node_) {
      node_->require_room(size);
      view_.cover({0, kPageSize});  // so that a ban on binding shows at once
    }
  }

  void commit(Run run) override {
    backed_.resize(std::max<size_t>(backed_.size(), run.end() / kPageSize));
    if (count_backed(run) < run.size) {
      allocate(run);
      set_backed(run, true);
    }
    if (directory_.empty()) {
      view_.make_huge(run);
    }
  }

  // Fresh RAM costs far more than the copy that fills it, and fresh blocks a change of the file
  // system, so both are kept. From the page cache, the kernel would go on to write the dead bytes.
  void release(Run run) noexcept override {
    if (is_direct_) {
      ::posix_fadvise(fd_.get(), static_cast<off_t>(run.offset), static_cast<off_t>(run.size),
                      POSIX_FADV_DONTNEED);
    } else if (!directory_.empty()) {
      trim(run);
    }
  }

  void trim(Run run) noexcept override {
    if (fd_ && ::fallocate(fd_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                           static_cast<off_t>(run.offset), static_cast<off_t>(run.size)) == 0) {
      set_backed(run, false);
      view_.forget_huge(run);
    }
  }

  [[nodiscard]] uint64_t held_bytes() const override { return held_; }
  [[nodiscard]] std::string_view directory() const override { return directory_; }

  void map(std::span<std::byte> range, uint64_t offset, Access access) override {
    map_file(range, fd_.get(), offset, access);
  }
  [[nodiscard]] CopyQueue::End transfer_end(uint64_t offset) const override {
    return {.offset = reinterpret_cast<uintptr_t>(view_.at(offset)),
            .file = is_direct_ ? fd_.get() : -1,
            .file_offset = offset,
            .memory = directory_.empty() ? view_.at(offset) : nullptr};
  }

  void end_transfers() noexcept override {
    view_.clear();
    is_direct_ = false;
  }
  void abandon() noexcept override {
    view_.abandon();
    fd_.reset();
  }

 private:
  // A store to a hole in a full file system would be a SIGBUS.
  void allocate(Run run) {
    require_file_size(name_, run.end());
    if (node_) {
      node_->require_room(run.size - count_backed(run));
    }
    view_.cover(run);
    int code = EINTR;
    while (code == EINTR) {
      code = ::posix_fallocate(fd_.get(), static_cast<off_t>(run.offset),
                               static_cast<off_t>(run.size));
    }
    if (code != 0) {
      trim(run);
      base::fail(code, "{} holds {} and cannot get {} more: {}; make room, or lower its budget",
                 name_, base::format_size(held_), base::format_size(run.size),
                 base::describe(code));
    }
  }

  [[nodiscard]] std::vector<bool>::iterator page(uint64_t offset) {
    return backed_.begin() + static_cast<ptrdiff_t>(std::min(offset / kPageSize, backed_.size()));
  }
  uint64_t count_backed(Run run) {
    return std::count(page(run.offset), page(run.end()), true) * kPageSize;
  }
  void set_backed(Run run, bool backed) {
    held_ = held_ - count_backed(run) + (backed ? run.size : 0);
    std::fill(page(run.offset), page(run.end()), backed);
  }

  base::Fd fd_;
  FileView view_;
  std::string directory_;
  std::string name_;
  std::optional<NumaNode> node_;
  bool is_direct_;
  std::vector<bool> backed_;  // for each page, up to the highest ever committed
  uint64_t held_ = 0;
};

// With copy-on-write, as on Btrfs, even a store to an allocated block needs free space.
void overwrite_in_place(int fd) {
  if (int flags = 0; ::ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0) {
    flags |= FS_NOCOW_FL;
    ::ioctl(fd, FS_IOC_SETFLAGS, &flags);
  }
}

}  // namespace

std::unique_ptr<Memory> make_ordinary_memory(uint64_t size) {
  return std::make_unique<FileMemory>(make_memfd(), size, "", "the pool's DDR");
}

std::unique_ptr<Memory> make_numa_memory(uint32_t node, uint64_t size) {
  return std::make_unique<FileMemory>(make_memfd(), size, "",
                                      fmt::format("the pool's memory on NUMA node {}", node),
                                      NumaNode(node));
}

std::unique_ptr<Memory> make_file_memory(const std::string& directory, uint64_t size) {
  base::Fd fd = make_nameless_file(directory);
  overwrite_in_place(fd.get());
  return std::make_unique<FileMemory>(std::move(fd), size, std::filesystem::absolute(directory),
                                      "the pool's file in " + base::quote(directory));
}

}  // namespace fam::pool::host
