// SPDX-License-Identifier: MIT
#include "device/conformance/conformance.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <thread>

#include "base/deadline.hpp"
#include "base/error.hpp"
#include "base/size.hpp"

namespace fam::pool::device {
namespace {

using base::kKiB;
using base::kMiB;

std::vector<std::byte> noise(uint64_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  // The period is a prime, so that no offset by whole pages or granules gives the same bytes.
  std::vector<std::byte> bytes(size);
  const uint64_t period = std::min<uint64_t>(size, 4099);
  std::generate_n(bytes.begin(), period, [&] { return static_cast<std::byte>(random()); });
  for (uint64_t offset = period; offset < size; offset += period) {
    std::memcpy(&bytes[offset], bytes.data(), std::min(period, size - offset));
  }
  return bytes;
}

std::span<std::byte> with_noise(std::span<std::byte> memory, uint64_t seed) {
  std::ranges::copy(noise(memory.size(), seed), memory.begin());
  return memory;
}

bool same(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size()) == 0;
}

bool all_are(std::span<const std::byte> memory, int value) {
  return std::ranges::count(memory, static_cast<std::byte>(value)) == std::ssize(memory);
}

int code_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const base::Error& error) {
    return error.code();
  }
  return 0;
}

TEST_P(Conformance, HasMemoryInGranulesOfWholePages) {
  const Device::Capacity capacity = device_->capacity();
  EXPECT_GT(capacity.free, 0);
  EXPECT_LE(capacity.free, capacity.total);
  EXPECT_TRUE(std::has_single_bit(device_->granularity()));
  EXPECT_GE(device_->granularity(), base::kPageSize);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(device_memory(1).data()) % device_->granularity(), 0);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(pinned(kMiB).data()) % 512, 0);
}

// Another process on the same GPU changes its free memory too, hence the margin.
TEST_P(Conformance, OnlyMappingTakesMemoryAndUnmappingGivesItBack) {
  constexpr double kSize = 512 * kMiB;
  const auto free = [&] { return static_cast<double>(device_->capacity().free); };
  const double before = free();
  const Bytes range = device_->reserve(512 * kMiB);
  EXPECT_NEAR(free(), before, kSize / 8);
  device_->map(range);
  EXPECT_NEAR(free(), before - kSize, kSize / 8);
  device_->unmap(range);
  EXPECT_NEAR(free(), before, kSize / 8);
  device_->unreserve(range);
}

TEST_P(Conformance, RefusesMoreMemoryThanItHasAndGoesOn) {
  const uint64_t granule = device_->granularity();
  const Bytes range = device_->reserve(base::round_up(device_->capacity().total + 1, granule));
  EXPECT_EQ(code_of([&] { device_->map(range); }), ENOMEM);
  device_->map(range.first(granule));
  device_->unmap(range.first(granule));
  device_->unreserve(range);
}

TEST_P(Conformance, CopiesAcrossGranulesAtAnyOffset) {
  const uint64_t size = 3 * device_->granularity();
  const Bytes first = device_memory(size + 7).subspan(7);
  const Bytes second = device_memory(size + 512, 2).subspan(512);
  const Bytes in = with_noise(pinned(size + 1).subspan(1), 1);
  const Bytes out = pinned(size);
  const Stream on = stream();
  copy(on, first, in);
  copy(on, second, first);
  copy(on, out, second);
  finish(on);
  EXPECT_TRUE(same(out, in));
}

TEST_P(Conformance, CopiesAndFillsNothingForNoBytes) {
  const Bytes memory = with_noise(pinned(kKiB), 2);
  device_->copy(Stream{}, memory.data(), nullptr, 0);
  device_->fill(Stream{}, {}, std::byte{1});
  finish(Stream{});
  EXPECT_TRUE(same(memory, noise(kKiB, 2)));
}

TEST_P(Conformance, FillsExactlyItsRangeOnTheDeviceAndOnTheHost) {
  const uint64_t granule = device_->granularity();
  const Bytes memory = device_memory(2 * granule);
  const Bytes out = pinned(16);
  const Stream on = stream();
  device_->fill(on, memory, std::byte{1});
  device_->fill(on, memory.subspan(granule - 3, 6), std::byte{2});
  copy(on, out, memory.subspan(granule - 8, 16));
  device_->fill(on, out.last(1), std::byte{3});
  finish(on);
  const uint8_t expected[] = {1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 3};
  EXPECT_TRUE(same(out, std::as_bytes(std::span(expected))));
}

TEST_P(Conformance, CopiesBetweenPinnedAllocationsInStreamOrder) {
  const Bytes memory = device_memory(kKiB);
  const Bytes first = pinned(kKiB);
  const Bytes second = pinned(kKiB);
  const Stream on = stream();
  delay(on);
  device_->fill(on, memory, std::byte{4});
  copy(on, first, memory);
  copy(on, second, first);
  finish(on);
  EXPECT_TRUE(all_are(second, 4));
}

TEST_P(Conformance, KeepsAGranuleWhenItsNeighbourIsMappedAnew) {
  const uint64_t granule = device_->granularity();
  const Bytes memory = device_memory(2 * granule);
  const Bytes in = with_noise(pinned(memory.size()), 3);
  const Bytes out = pinned(memory.size());
  const Stream on = stream();
  copy(on, memory.first(granule), in.first(granule));
  finish(on);
  device_->unmap(memory.last(granule));
  device_->map(memory.last(granule));
  copy(on, memory.last(granule), in.last(granule));
  copy(on, out, memory);
  finish(on);
  EXPECT_TRUE(same(out, in));
}

// A window is a shared mapping of a file in tmpfs, as this is.
TEST_P(Conformance, PinsTheCallersPagesAgainAndAgain) {
  const int file = memfd_create("conformance", MFD_CLOEXEC);
  ASSERT_EQ(ftruncate(file, 2 * kMiB), 0);
  void* const address = mmap(nullptr, 2 * kMiB, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  ASSERT_NE(address, MAP_FAILED);
  undo_.emplace_back([address] { munmap(address, 2 * kMiB); });
  const Bytes pages(static_cast<std::byte*>(address), 2 * kMiB);
  const Bytes memory = device_memory(kMiB);
  const Stream on = stream();
  for (uint64_t seed = 0; seed < 2; ++seed) {
    device_->pin(pages);
    copy(on, memory, with_noise(pages.first(kMiB), seed));
    copy(on, pages.last(kMiB), memory);
    finish(on);
    device_->unpin(pages);
    EXPECT_TRUE(same(pages.last(kMiB), noise(kMiB, seed)));
  }
}

TEST_P(Conformance, OrdersStreamsByEventsTheDefaultOneToo) {
  const Bytes first = device_memory(kMiB);
  const Bytes second = device_memory(kMiB);
  const Bytes in = with_noise(pinned(kMiB), 4);
  const Bytes out = pinned(kMiB);
  const Stream inward = stream();
  const Stream outward = stream();
  delay(inward);
  copy(inward, first, in);
  order(inward, Stream{});
  copy(Stream{}, second, first);
  order(Stream{}, outward);
  copy(outward, out, second);
  finish(outward);
  EXPECT_TRUE(same(out, in));
}

TEST_P(Conformance, AWaitOutlastsTheNextRecordingAndTheEvent) {
  const Bytes memory = device_memory(kKiB);
  const Bytes out = pinned(kKiB);
  const Stream writer = stream();
  const Stream reader = stream();
  const Stream idle = stream();
  const Event written = device_->create_event(false);
  delay(writer);
  device_->fill(writer, memory, std::byte{5});
  device_->record(written, writer);
  device_->wait(reader, written);
  device_->record(written, idle);
  device_->destroy_event(written);
  copy(reader, out, memory);
  finish(reader);
  EXPECT_TRUE(all_are(out, 5));
}

TEST_P(Conformance, AnEventThatWasNeverRecordedHasHappened) {
  const Bytes out = pinned(kKiB);
  const Stream on = stream();
  const Event fresh = event();
  device_->synchronize(fresh);
  device_->wait(on, fresh);
  device_->fill(on, out, std::byte{6});
  finish(on);
  EXPECT_TRUE(all_are(out, 6));
}

TEST_P(Conformance, SynchronizeWaitsForEveryStreamEvenADestroyedOne) {
  const Bytes out = pinned(3 * kKiB);
  const Stream destroyed = device_->create_stream();
  uint64_t offset = 0;
  for (const Stream on : {Stream{}, stream(), destroyed}) {
    delay(on);
    device_->fill(on, out.subspan(std::exchange(offset, offset + kKiB), kKiB), std::byte{7});
  }
  device_->destroy_stream(destroyed);
  device_->synchronize();
  EXPECT_TRUE(all_are(out, 7));
}

TEST_P(Conformance, TimesComeWithoutAWaitAndAddUp) {
  const Stream on = stream();
  const Event events[] = {event(true), event(true), event(true)};
  for (const Event mark : events) {
    delay(on);
    device_->record(mark, on);
  }
  const base::Deadline deadline(std::chrono::minutes(2));
  std::optional<int64_t> whole;
  while (!(whole = device_->elapsed(events[0], events[2]))) {
    ASSERT_FALSE(deadline.passed());
  }
  const int64_t first = device_->elapsed(events[0], events[1]).value();
  const int64_t second = device_->elapsed(events[1], events[2]).value();
  EXPECT_GT(first, 0);
  EXPECT_GT(second, 0);
  // CUDA's times have a resolution of half a microsecond, and the precision of a float.
  EXPECT_NEAR(first + second, *whole, 2000 + 1e-5 * static_cast<double>(*whole));
}

TEST_P(Conformance, ServesAnyThread) {
  const auto in_new_thread = [](const std::function<void()>& action) {
    std::thread([&] { EXPECT_NO_THROW(action()); }).join();
  };
  Bytes memory;
  Bytes out;
  Stream on{};
  in_new_thread([&] { memory = device_memory(kKiB); });
  in_new_thread([&] { out = pinned(kKiB); });
  in_new_thread([&] { on = stream(); });
  in_new_thread([&] { device_->fill(on, memory, std::byte{8}); });
  in_new_thread([&] { copy(on, out, memory); });
  in_new_thread([&] { finish(on); });
  EXPECT_TRUE(all_are(out, 8));
}

// Blocks move at random between slots on both sides, on several streams, with no wait by the host.
TEST_P(Conformance, RandomMovesThatEventsOrderKeepEveryByte) {
  constexpr uint64_t kBlock = 96 * kKiB + 512;
  constexpr size_t kSlots = 8;
  struct Slot {
    Bytes memory;
    Event last_use;
    uint64_t seed;
  };
  const Bytes arena = device_memory(kSlots * kBlock);
  const Bytes host = pinned(kSlots * kBlock);
  const Stream streams[] = {Stream{}, stream(), stream()};
  std::vector<Slot> on_host;
  std::vector<Slot> on_device;
  for (size_t i = 0; i < kSlots; ++i) {
    on_host.push_back({with_noise(host.subspan(i * kBlock, kBlock), i), event(), i});
    on_device.push_back({arena.subspan(i * kBlock, kBlock), event(), i});
  }
  const auto move = [&](Stream on, Slot& to, const Slot& from) {
    device_->wait(on, to.last_use);
    device_->wait(on, from.last_use);
    copy(on, to.memory, from.memory);
    device_->record(to.last_use, on);
    device_->record(from.last_use, on);
    to.seed = from.seed;
  };
  for (size_t i = 0; i < kSlots; ++i) {
    move(streams[1], on_device[i], on_host[i]);
  }
  std::mt19937_64 random(1);
  for (int round = 1; round <= 200; ++round) {
    const Stream on = streams[random() % std::size(streams)];
    Slot& near = on_device[random() % kSlots];
    Slot& far = on_host[random() % kSlots];
    random() % 2 == 0 ? move(on, near, far) : move(on, far, near);
    // Fresh blocks keep the slots from ending up all alike.
    if (round % 10 == 0) {
      device_->synchronize(far.last_use);
      EXPECT_TRUE(same(far.memory, noise(kBlock, far.seed))) << "in round " << round;
      with_noise(far.memory, far.seed = 100 + round);
    }
  }
  device_->synchronize();
  for (const Slot& slot : on_host) {
    EXPECT_TRUE(same(slot.memory, noise(kBlock, slot.seed)));
  }
}

}  // namespace
}  // namespace fam::pool::device
