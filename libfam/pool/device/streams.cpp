// SPDX-License-Identifier: MIT
#include "pool/device/streams.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace fam::pool::device {

template <typename Body>
void Streams::ordered(Body body) {
  try {
    body();
  } catch (const std::exception&) {
    device_.synchronize();
  }
}

void Streams::follow_seen(Stream stream) {
  ordered([&] {
    for (const Stream seen : seen_) {
      device_.wait(stream, *events_.mark(seen));
    }
  });
}

void Streams::see(Stream stream) {
  if (stream == current_ && !seen_.empty()) {
    return;
  }
  if (std::ranges::find(seen_, stream) == seen_.end()) {
    if (seen_.size() == kMaxStreams) {
      base::fail(E2BIG, "the program has used more than {} streams; use some again", kMaxStreams);
    }
    follow_seen(stream);
    seen_.push_back(stream);
  }
  current_ = stream;
}

void Streams::before_copy(Stream copier) { follow_seen(copier); }

void Streams::after_copy(const Mark& end) {
  ordered([&] {
    for (const Stream seen : seen_) {
      device_.wait(seen, *end);
    }
  });
}

// Returns the first range that starts at the address or above.
Streams::Ranges::iterator Streams::split(const std::byte* address) {
  const auto next = given_up_.lower_bound(address);
  if (next == given_up_.begin() || std::prev(next)->second.end <= address) {
    return next;
  }
  GivenUp& whole = std::prev(next)->second;
  const auto upper = given_up_.emplace_hint(next, address, whole);
  whole.end = address;
  return upper;
}

// What was noted of this memory before is older than its last owner, who has waited for that.
void Streams::give_up(std::span<const std::byte> memory, std::optional<Stream> own,
                      std::span<const Stream> others) noexcept {
  if (seen_.size() < 2) {
    return;
  }
  try {
    GivenUp range{.end = std::to_address(memory.end())};
    if (own) {
      range.uses.push_back({*own});
    }
    for (const Stream stream : others) {
      range.uses.push_back({stream, events_.mark(stream)});
    }
    const auto first = split(memory.data());
    given_up_.erase(first, split(range.end));
    given_up_.emplace(memory.data(), std::move(range));
  } catch (const std::exception&) {
    drain(device_);
  }
}

void Streams::take(std::span<const std::byte> memory) {
  if (given_up_.empty()) {
    return;
  }
  ordered([&] {
    const auto first = split(memory.data());
    const auto end = split(std::to_address(memory.end()));
    for (auto range = first; range != end; ++range) {
      for (const auto& [stream, mark] : range->second.uses) {
        if (stream != current_) {
          device_.wait(current_, mark ? *mark : *events_.mark(stream));
        }
      }
    }
    given_up_.erase(first, end);
  });
}

}  // namespace fam::pool::device
