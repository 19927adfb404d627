// SPDX-License-Identifier: MIT
#include "device/soft/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "device/soft/findings.hpp"
#include "device/soft/soft.hpp"

namespace fam::soft::pages {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr uint64_t kPoisonFileSize = uint64_t{8} << 20;
// Below this, filling costs less than mapping.
constexpr uint64_t kSmallestRemap = uint64_t{256} << 10;

uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

// A file full of poison, or -1.
int make_poison_file() {
  const int file = memfd_create("softcuda-poison", MFD_CLOEXEC);
  const std::vector<std::byte> bytes(kPoisonFileSize, kPoison);
  if (file >= 0 && write(file, bytes.data(), bytes.size()) != std::ssize(bytes)) {
    close(file);
    return -1;
  }
  return file;
}

}  // namespace

uint64_t page_size() { return static_cast<uint64_t>(sysconf(_SC_PAGESIZE)); }

Range allocate(uint64_t size, uint64_t alignment) {
  require(size < uint64_t{1} << 47, "no addresses are left", Result::kOutOfMemory);
  alignment = std::max(alignment, page_size());
  const uint64_t padded = round_up(size, page_size()) + alignment - page_size();
  void* const start =
      mmap(nullptr, padded, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(start != MAP_FAILED, "no addresses are left", Result::kOutOfMemory);
  const Range all = Range::of(start, padded);
  const Range range = Range::of(round_up(all.begin, alignment), size);
  release({all.begin, range.begin});
  release({round_up(range.end, page_size()), all.end});
  return range;
}

void release(Range range) {
  if (range.size() != 0) {
    munmap(range.data(), range.size());
  }
}

void poison(Range range) { std::memset(range.data(), std::to_integer<int>(kPoison), range.size()); }

void discard(Range range) {
  if (range.size() < kSmallestRemap || range.begin % page_size() != 0) {
    poison(range);
    return;
  }
  static const int file = make_poison_file();
  for (uint64_t begin = range.begin; begin < range.end; begin += kPoisonFileSize) {
    const Range piece{begin, std::min(range.end, begin + kPoisonFileSize)};
    const int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
    if (mmap(piece.data(), piece.size(), kReadWrite, flags, file, 0) == MAP_FAILED) {
      poison(piece);
    }
  }
}

bool are_mapped(Range range) {
  range.begin -= range.begin % page_size();
  return msync(range.data(), range.size(), MS_ASYNC) == 0;
}

}  // namespace fam::soft::pages
