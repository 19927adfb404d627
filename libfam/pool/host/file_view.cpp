// SPDX-License-Identifier: MIT
#include "pool/host/file_view.hpp"

#include <sys/mman.h>

namespace fam::pool::host {
namespace {

constexpr int kMadviseCollapse = 25;  // Linux 6.1; glibc 2.36 lacks the name

}  // namespace

FileView::FileView(int fd, uint64_t size) : range_(size), asked_(size / kHugePageSize + 1) {
  map_file(range_.bytes(), fd, 0, Access::kReadWrite);
  // A core dump would read, and so allocate, every hole.
  ::madvise(range_.bytes().data(), size, MADV_DONTDUMP);
}

void FileView::make_huge(Run run) noexcept {
  for (uint64_t offset = base::round_up(run.offset, kHugePageSize);
       offset + kHugePageSize <= run.end(); offset += kHugePageSize) {
    if (!asked_[offset / kHugePageSize]) {
      asked_[offset / kHugePageSize] = true;
      // The kernel will not collapse an empty range. A refusal costs only speed.
      prefault({at(offset), base::kPageSize});
      ::madvise(at(offset), kHugePageSize, kMadviseCollapse);
    }
  }
}

void FileView::forget_huge(Run run) noexcept {
  for (uint64_t page = run.offset / kHugePageSize; page * kHugePageSize < run.end(); ++page) {
    asked_[page] = false;
  }
}

}  // namespace fam::pool::host
