// SPDX-License-Identifier: MIT
// The race detector: the last writer and the readers of each range.
//
// Work is judged when it is queued, by its vector clock alone, so no schedule can hide a race. Two
// accesses conflict if one writes. An ordered write replaces the range's history, because whatever
// is ordered after that write is ordered after the accesses before it too.
//
// One conflict is allowed, as on hardware: a kernel may write the source of an unordered copy. That
// tears the copy, and the fault lies with whoever reads its target. The kernel may be queued after
// that reader, or after further copies of the target. So a range also lists the copies that its
// bytes have passed through, and a copy remembers that its bytes were read.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "device/soft/clock.hpp"
#include "device/soft/findings.hpp"
#include "device/soft/range.hpp"

namespace fam::soft {

struct Work {
  const char* name = "";  // lives for ever
  uintptr_t stream = 0;
  Tick tick;  // Tick{} for the host's own accesses
  bool is_kernel = false;

  [[nodiscard]] std::string text() const;
};

struct Copy {
  Work work;
  Range target;
  bool has_landed = false;  // it has run, and has written real bytes
  std::string torn_by;
  const char* read_by = nullptr;
};

class History {
 public:
  // `host` is the work that the host has seen complete.
  History(const Clock& host, Findings& findings) : host_(host), findings_(findings) {}

  // In each, `after` is what the work is ordered after.
  void read(const Work& work, const Clock& after, Range range);
  void write(const Work& work, const Clock& after, Range range);
  // For a copy into memory that the GPU knows. Once the result has expired, nothing can tear it.
  std::weak_ptr<Copy> copy(const Work& work, const Clock& after, Range to, Range from);

  // Forgets the range. Gives false, and a finding, if the host has not seen all its uses end.
  bool retire(Range range);
  void clear();

 private:
  struct Segment {
    uint64_t end = 0;
    Work writer;
    std::vector<Work> readers;                  // the last of each stream, apart from copies
    std::vector<std::shared_ptr<Copy>> copies;  // that read it
    std::vector<std::weak_ptr<Copy>> origins;   // that its bytes have passed through
  };
  using Segments = std::map<uint64_t, Segment>;

  // Cuts and adds segments until some cover exactly the range, and gives the first.
  Segments::iterator isolate(Range range);
  Segments::iterator cut_at(uint64_t address);
  void check_order(const Work& work, const char* does, const Clock& after, Range range,
                   const Work& earlier, const char* earlier_does);
  void tear(const std::shared_ptr<Copy>& copy, const Work& kernel);
  void report_torn(const Copy& copy, const char* reader);

  const Clock& host_;
  Findings& findings_;
  Segments segments_;
  std::vector<std::shared_ptr<Copy>> torn_;  // so that they do not expire as origins
};

}  // namespace fam::soft
