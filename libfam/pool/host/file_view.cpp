// SPDX-License-Identifier: MIT
#include "pool/host/file_view.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

namespace fam::pool::host {
namespace {

constexpr int kMadviseCollapse = 25;  // Linux 6.1; glibc 2.36 lacks the name

constexpr uint64_t kSmallestSegment = 16 * base::kMiB;
constexpr uint64_t kSegmentsInDoubling = 8;

struct Segment {
  size_t index = 0;
  Run run;
};

// Segments grow with their offset, so the largest tier has some 150 and wastes an eighth at most.
Segment segment_of(uint64_t offset) {
  const uint64_t size = std::max(kSmallestSegment, std::bit_floor(offset) / kSegmentsInDoubling);
  const auto doublings = static_cast<size_t>(std::countr_zero(size / kSmallestSegment));
  return {doublings * kSegmentsInDoubling + offset / size, {offset / size * size, size}};
}

}  // namespace

FileView::FileView(int fd, uint64_t size, Prepare prepare)
    : fd_(fd),
      size_(size),
      prepare_(std::move(prepare)),
      segments_(segment_of(size).index + 1),
      asked_(size / kHugePageSize + 1) {}

uint64_t FileView::contiguous_from(uint64_t offset) {
  return segment_of(offset).run.end() - offset;
}

void FileView::cover(Run run) {
  for (uint64_t offset = run.offset; offset < run.end(); offset += contiguous_from(offset)) {
    if (const auto [index, whole] = segment_of(offset); !segments_[index]) {
      auto range = std::make_unique<AddressRange>(std::min(whole.size, size_ - whole.offset));
      map_file(range->bytes(), fd_, whole.offset, Access::kReadWrite);
      // A core dump would read, and so allocate, every hole.
      ::madvise(range->bytes().data(), range->bytes().size(), MADV_DONTDUMP);
      if (prepare_) {
        prepare_(range->bytes());
      }
      segments_[index] = std::move(range);
    }
  }
}

std::byte* FileView::at(uint64_t offset) const {
  const auto [index, whole] = segment_of(offset);
  return &segments_[index]->bytes()[offset - whole.offset];
}

void FileView::clear() noexcept { std::ranges::fill(segments_, nullptr); }

void FileView::abandon() noexcept {
  for (const auto& segment : segments_) {
    if (segment) {
      segment->fence_off();
    }
  }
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
