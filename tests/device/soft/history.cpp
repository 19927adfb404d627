// SPDX-License-Identifier: MIT
#include "device/soft/history.hpp"

#include <utility>

#include "device/soft/pages.hpp"

namespace fam::soft {

std::string Work::text() const {
  const std::string where = tick == Tick{} ? "the host" : "stream " + std::to_string(stream);
  return std::string("'") + name + "' on " + where;
}

History::Segments::iterator History::cut_at(uint64_t address) {
  const auto after = segments_.lower_bound(address);
  if (after == segments_.begin() || std::prev(after)->second.end <= address) {
    return after;
  }
  Segment& before = std::prev(after)->second;
  const auto rest = segments_.emplace_hint(after, address, before);
  before.end = address;
  return rest;
}

History::Segments::iterator History::isolate(Range range) {
  if (const auto it = segments_.find(range.begin);
      it != segments_.end() && it->second.end == range.end) {
    return it;
  }
  cut_at(range.end);
  auto it = cut_at(range.begin);
  for (uint64_t reached = range.begin; reached < range.end; reached = (it++)->second.end) {
    if (it == segments_.end() || it->first > reached) {
      const uint64_t end = it == segments_.end() ? range.end : std::min(range.end, it->first);
      it = segments_.emplace_hint(it, reached, Segment{end});
    }
  }
  return segments_.find(range.begin);
}

void History::check_order(const Work& work, const char* does, const Clock& after, Range range,
                          const Work& earlier, const char* earlier_does) {
  if (!after.covers(earlier.tick)) {
    findings_.add("race: " + work.text() + " " + does + " " + range.text() +
                  ", and is not ordered after " + earlier.text() + ", which " + earlier_does +
                  " there");
  }
}

void History::report_torn(const Copy& copy, const char* reader) {
  findings_.add(std::string("torn copy: '") + reader + "' reads what " + copy.work.text() +
                " put in the " + copy.target.text() + ", while " + copy.torn_by +
                " wrote its source");
}

void History::tear(const std::shared_ptr<Copy>& copy, const Work& kernel) {
  if (!copy->torn_by.empty()) {
    return;
  }
  copy->torn_by = kernel.text();
  torn_.push_back(copy);
  if (copy->read_by != nullptr) {
    report_torn(*copy, copy->read_by);
  }
  if (!copy->has_landed) {
    return;
  }
  // The schedule has let the copy finish first, which hardware need not do.
  for (auto it = segments_.lower_bound(copy->target.begin);
       it != segments_.end() && it->first < copy->target.end; ++it) {
    if (it->second.writer.tick == copy->work.tick) {
      pages::poison({it->first, it->second.end});
    }
  }
}

void History::read(const Work& work, const Clock& after, Range range) {
  for (auto it = isolate(range); it != segments_.end() && it->first < range.end; ++it) {
    Segment& segment = it->second;
    check_order(work, "reads", after, range, segment.writer, "writes");
    std::erase_if(segment.origins, [&](const std::weak_ptr<Copy>& origin) {
      const std::shared_ptr<Copy> copy = origin.lock();
      if (copy && !copy->torn_by.empty()) {
        report_torn(*copy, work.name);
        return false;
      }
      // If it is torn later, this one read is enough for a finding.
      if (copy) {
        copy->read_by = work.name;
      }
      return true;
    });
    if (work.tick != Tick{}) {
      std::erase_if(segment.readers, [&](const Work& other) { return after.covers(other.tick); });
      segment.readers.push_back(work);
    }
  }
}

void History::write(const Work& work, const Clock& after, Range range) {
  const auto first = isolate(range);
  auto it = first;
  for (; it != segments_.end() && it->first < range.end; ++it) {
    Segment& segment = it->second;
    check_order(work, "writes", after, range, segment.writer, "writes");
    for (const Work& reader : segment.readers) {
      check_order(work, "writes", after, range, reader, "reads");
    }
    // A torn copy goes on reading, so it stays in the history.
    std::erase_if(segment.copies, [&](const std::shared_ptr<Copy>& copy) {
      if (work.is_kernel && !after.covers(copy->work.tick)) {
        tear(copy, work);
        return false;
      }
      check_order(work, "writes", after, range, copy->work, "reads");
      return true;
    });
    segment.writer = work;
    segment.readers.clear();
    segment.origins.clear();
  }
  // The segments are now alike, apart from torn copies.
  for (auto kept = first, next = std::next(first); next != it; next = std::next(kept)) {
    if (kept->second.copies == next->second.copies) {
      kept->second.end = next->second.end;
      segments_.erase(next);
    } else {
      kept = next;
    }
  }
}

std::weak_ptr<Copy> History::copy(const Work& work, const Clock& after, Range to, Range from) {
  const auto copy = std::make_shared<Copy>(Copy{work, to});
  write(work, after, to);
  for (auto it = isolate(from); it != segments_.end() && it->first < from.end; ++it) {
    Segment& source = it->second;
    if (source.writer.is_kernel && !after.covers(source.writer.tick)) {
      tear(copy, source.writer);
    } else {
      check_order(work, "reads", after, from, source.writer, "writes");
    }
    std::erase_if(source.copies, [&](const auto& old) { return host_.covers(old->work.tick); });
    source.copies.push_back(copy);
    std::erase_if(source.origins, [](const auto& origin) { return origin.expired(); });
    // write() has left one segment, since no copy that reads it survives a write by a copy.
    const Range part = Range::of(to.begin + (it->first - from.begin), source.end - it->first);
    Segment& target = isolate(part)->second;
    target.origins = source.origins;
    target.origins.push_back(copy);
  }
  return copy;
}

bool History::retire(Range range) {
  const auto last = cut_at(range.end);
  const auto first = cut_at(range.begin);
  bool idle = true;
  const auto check = [&](const Work& work) {
    if (!host_.covers(work.tick) && std::exchange(idle, false)) {
      findings_.add("in use: the " + range.text() + " are given back, and the host has not seen " +
                    work.text() + " end");
    }
  };
  for (auto it = first; it != last; ++it) {
    check(it->second.writer);
    std::ranges::for_each(it->second.readers, check);
    std::ranges::for_each(it->second.copies, check, &Copy::work);
  }
  segments_.erase(first, last);
  return idle;
}

void History::clear() {
  segments_.clear();
  torn_.clear();
}

}  // namespace fam::soft
