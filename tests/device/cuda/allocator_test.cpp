// SPDX-License-Identifier: MIT
// The backend for CUDA over PyTorch's real caching allocator, with a fake runtime and a fake block.

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>

#include "fake_router.hpp"

extern "C" fam::offload::Backend* fam_torch_backend();

// No header declares this. libtorch_cuda.so calls it as it is loaded.
namespace c10::cuda::_internal {
void setHasPrimaryContext(bool (*function)(DeviceIndex));
}  // namespace c10::cuda::_internal

namespace fam {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using fake::Memory;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr int64_t MiB = 1 << 20;
constexpr int64_t arena = fake::Router::arena_bytes;
constexpr c10::MempoolId_t pool = {0, 7};

auto Refuses(const char* words) { return ThrowsMessage<c10::Error>(HasSubstr(words)); }
offload::Backend& backend() { return *fam_torch_backend(); }
c10::DataPtr allocate(int64_t size) { return caching::get()->allocate(size); }
c10::CachingAllocator::Stat allocated() { return caching::getDeviceStats(0).allocated_bytes[0]; }
c10::CachingAllocator::Stat reserved() { return caching::getDeviceStats(0).reserved_bytes[0]; }
uintptr_t handle_of(c10::cuda::CUDAStream stream) {
  return reinterpret_cast<uintptr_t>(stream.stream());
}
void begin_pool(c10::DeviceIndex device) {
  caching::beginAllocateToPool(device, pool, [](cudaStream_t) { return true; });
}
void end_pool(c10::DeviceIndex device) {
  caching::endAllocateToPool(device, pool);
  caching::releasePool(device, pool);
}

fake::Router router;

// PyTorch chooses its allocator as it is loaded, so each of these takes a new process.
void expect_refusal(const char* configuration, const char* words) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv("PYTORCH_CUDA_ALLOC_CONF", configuration, 1);
  const auto install = [] {
    const auto* before = caching::get();
    try {
      backend().install(router);
    } catch (const c10::Error& error) {
      std::fputs(error.what_without_backtrace(), stderr);
    }
    std::_Exit(caching::get() == before && c10::GetAllocator(c10::kCUDA) == before ? 0 : 1);
  };
  EXPECT_EXIT(install(), testing::ExitedWithCode(0), words);
  unsetenv("PYTORCH_CUDA_ALLOC_CONF");
}

TEST(Install, RefusesAnotherAllocator) {
  expect_refusal("backend:cudaMallocAsync", "uses 'cudaMallocAsync'; remove");
}

TEST(Install, RefusesBeforeCudaIsInitialised) {
  expect_refusal("backend:native", "not initialised");
}

class Allocator : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    if (installed) {
      return;
    }
    c10::cuda::_internal::setHasPrimaryContext([](c10::DeviceIndex) { return true; });
    caching::init(c10::cuda::device_count());
    displaced = caching::get();
    // On the second device, so that they are not in the first one's statistics.
    const c10::cuda::CUDAGuard guard(1);
    older = allocate(MiB);
    older_raw = caching::raw_alloc(MiB);
    installed = backend().install(router);
  }

  void SetUp() override {
    caching::emptyCache();
    caching::resetPeakStats(0);
    caching::resetAccumulatedStats(0);
    fake::calls() = {};
  }

  void TearDown() override {
    router.close();
    EXPECT_EQ(router.live(), 0U);
    EXPECT_EQ(allocated().current, 0);
  }

  static inline caching::CUDAAllocator* displaced;
  static inline c10::Allocator* installed;
  static inline c10::DataPtr older;
  static inline void* older_raw;
};

TEST_F(Allocator, TakesBothOfPyTorchsPlacesOnce) {
  EXPECT_EQ(caching::get(), installed);
  EXPECT_EQ(c10::getDeviceAllocator(c10::kCUDA), installed);
  EXPECT_EQ(backend().native(), displaced);
  EXPECT_NE(installed, displaced);
  EXPECT_EQ(caching::name(), "native");
  EXPECT_THAT([] { backend().install(router); }, Refuses("already installed"));
}

TEST_F(Allocator, FreesWhatIsOlderThanItself) {
  router.open();
  EXPECT_EQ(caching::getDeviceStats(1).allocated_bytes[0].current, 2 * MiB);
  older.clear();
  installed->raw_deleter()(older_raw);
  EXPECT_EQ(caching::getDeviceStats(1).allocated_bytes[0].current, 0);
}

TEST_F(Allocator, GivesTheBlocksMemoryOnTheCurrentStream) {
  router.open();
  const c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromPool());
  const c10::DataPtr data = allocate(100);
  EXPECT_THAT(router.streams_of(data.get()), ElementsAre(handle_of(guard.current_stream())));
  EXPECT_EQ(backend().current_stream(0), handle_of(guard.current_stream()));
  EXPECT_EQ(data.get_context(), data.get());
  EXPECT_EQ(data.get_deleter(), installed->raw_deleter());
  EXPECT_EQ(data.device(), c10::Device(c10::kCUDA, 0));
  EXPECT_EQ(backend().native_bytes(0), 0U);
}

TEST_F(Allocator, LeavesOtherDevicesAndEmptyRequestsToPyTorch) {
  router.open();
  EXPECT_EQ(allocate(0).get(), nullptr);
  EXPECT_EQ(caching::raw_alloc(0), nullptr);
  caching::raw_delete(nullptr);
  const c10::cuda::CUDAGuard guard(1);
  const c10::DataPtr data = allocate(MiB);
  EXPECT_EQ(data.device().index(), 1);
  EXPECT_EQ(router.live(), 0U);
}

TEST_F(Allocator, RoutesRawMemoryByItsAddress) {
  const c10::cuda::CUDAStream side = c10::cuda::getStreamFromPool();
  void* before = caching::raw_alloc_with_stream(MiB, side);
  router.open();
  void* plain = caching::raw_alloc(MiB);
  void* on_side = caching::raw_alloc_with_stream(MiB, side);
  void* generic = installed->raw_allocate(MiB);
  EXPECT_THAT(router.streams_of(plain), ElementsAre(0));
  EXPECT_THAT(router.streams_of(on_side), ElementsAre(handle_of(side)));
  EXPECT_EQ(router.live(), 3U);
  caching::raw_delete(before);
  caching::raw_delete(plain);
  router.close();
  caching::raw_delete(on_side);
  installed->raw_deallocate(generic);
  installed->raw_deallocate(installed->raw_allocate(MiB));
}

TEST_F(Allocator, TellsTheBlockOfStreamsByBothOverloads) {
  router.open();
  const c10::cuda::CUDAStream first = c10::cuda::getStreamFromPool();
  const c10::cuda::CUDAStream second = c10::cuda::getStreamFromPool();
  const c10::DataPtr data = allocate(MiB);
  caching::recordStream(data, first);
  c10::getDeviceAllocator(c10::kCUDA)->recordStream(data, second.unwrap());
  EXPECT_THAT(router.streams_of(data.get()), ElementsAre(0, handle_of(first), handle_of(second)));
}

TEST_F(Allocator, TellsPyTorchOfStreamsWhicheverDeleterItsMemoryHas) {
  const c10::cuda::CUDAStream side = c10::cuda::getStreamFromPool();
  c10::DataPtr plain = allocate(MiB);
  void* raw = caching::raw_alloc(MiB);
  c10::DataPtr wrapped(raw, raw, installed->raw_deleter(), plain.device());
  router.open();
  for (c10::DataPtr* data : {&plain, &wrapped}) {
    fake::calls() = {};
    caching::recordStream(*data, side);
    data->clear();
    EXPECT_THAT(fake::calls().event_records, ElementsAre(side.stream()));
  }
}

TEST_F(Allocator, AddsUpAndResetsStatistics) {
  const c10::DataPtr outside = allocate(2 * MiB);
  const int64_t cached = reserved().current;
  router.open();
  allocate(8 * MiB);
  const c10::DataPtr inside = allocate(3 * MiB);
  EXPECT_EQ(allocated().current, 5 * MiB);
  EXPECT_EQ(allocated().peak, 10 * MiB);
  EXPECT_EQ(allocated().allocated, 13 * MiB);
  EXPECT_EQ(reserved().current, cached + arena);
  caching::resetPeakStats(0);
  EXPECT_EQ(allocated().peak, 5 * MiB);
  caching::resetAccumulatedStats(0);
  EXPECT_EQ(allocated().allocated, 0);
  EXPECT_THAT([] { caching::getDeviceStats(2); }, Refuses("Invalid device"));
}

TEST_F(Allocator, DoesNotAddUpPeaksThatCameAtDifferentTimes) {
  allocate(48 * MiB);
  backend().empty_cache();
  backend().settle_peaks(0);
  router.open();
  allocate(30 * MiB);
  router.close();
  allocate(40 * MiB);
  EXPECT_EQ(allocated().peak, 48 * MiB);
  EXPECT_EQ(reserved().peak, arena);
}

TEST_F(Allocator, KeepsItsCountsUnderRandomUse) {
  std::mt19937 random(1);
  std::vector<std::pair<c10::DataPtr, int64_t>> slots(16);
  int64_t current = 0;
  int64_t peak = 0;
  for (int turn = 0; turn < 4000; ++turn) {
    if (random() % 20 == 0) {
      router.is_open(0) ? router.close() : router.open();
    }
    auto& [data, size] = slots[random() % slots.size()];
    data.clear();
    current -= size;
    // PyTorch's allocator gives such sizes exactly.
    size = static_cast<int64_t>(random() % 64) * 512;
    data = allocate(size);
    current += size;
    peak = std::max(peak, current);
    ASSERT_EQ(router.owns(data.get()), router.is_open(0) && size > 0) << turn;
    ASSERT_EQ(allocated().current, current) << turn;
    ASSERT_GE(allocated().peak, peak) << turn;
  }
}

TEST_F(Allocator, ServesManyThreads) {
  std::vector<c10::DataPtr> outside(4);
  std::ranges::generate(outside, [] { return allocate(MiB); });
  router.open();
  {
    std::vector<std::jthread> threads;
    threads.reserve(outside.size());
    for (c10::DataPtr& data : outside) {
      threads.emplace_back([&data] {
        for (int turn = 0; turn < 500; ++turn) {
          data = allocate(512);
          EXPECT_GT(allocated().current, 0);
        }
      });
    }
  }
  EXPECT_EQ(router.live(), 4U);
  EXPECT_EQ(allocated().current, 4 * 512);
}

TEST_F(Allocator, EmptiesOnlyPyTorchsCache) {
  allocate(16 * MiB);
  router.open();
  const c10::DataPtr inside = allocate(MiB);
  EXPECT_EQ(backend().native_bytes(0), 16U * MiB);
  caching::emptyCache();
  EXPECT_EQ(backend().native_bytes(0), 0U);
  EXPECT_EQ(reserved().current, arena);
  backend().free_workspaces();
  EXPECT_EQ(fake::calls().workspace_clearings, 1);
}

TEST_F(Allocator, OffersCudnnTheArenaWhateverIsResident) {
  const auto offered = [] {
    size_t largest = 0;
    caching::cacheInfo(0, &largest);
    return largest;
  };
  router.open();
  const c10::DataPtr resident = allocate(32 * MiB);
  EXPECT_EQ(offered(), fake::Router::arena_bytes);
  router.close();
  EXPECT_EQ(offered(), fake::card_bytes / 2);
}

TEST_F(Allocator, CopiesBetweenAllKindsOfMemory) {
  constexpr size_t size = 1024;
  std::vector<c10::DataPtr> ends;
  for (c10::DeviceIndex device = 0; device < 2; ++device) {
    const c10::cuda::CUDAGuard guard(device);
    ends.push_back(allocate(size));
  }
  for (const Memory kind : {Memory::mapped, Memory::mapped, Memory::pinned, Memory::pinned}) {
    router.open(kind);
    ends.push_back(allocate(size));
  }
  const c10::cuda::CUDAStream side = c10::cuda::getStreamFromPool();
  char mark = 0;
  for (const c10::DataPtr& to : ends) {
    for (const c10::DataPtr& from : ends) {
      char* target = static_cast<char*>(to.get()) + size / 2;
      char* source = static_cast<char*>(from.get()) + 1;
      *source = ++mark;
      ASSERT_EQ(caching::memcpyAsync(target, to.device().index(), source, from.device().index(), 1,
                                     side, true),
                cudaSuccess)
          << static_cast<int>(mark);
      EXPECT_EQ(*target, mark);
      EXPECT_EQ(fake::calls().copies.back(), side.stream());
    }
  }
  EXPECT_THAT(fake::calls().synchronisations, IsEmpty());
}

TEST_F(Allocator, ClonesABlocksMemoryOnTheCurrentStream) {
  const c10::cuda::CUDAStreamGuard guard(c10::cuda::getStreamFromPool());
  router.open(Memory::pinned);
  const c10::DataPtr evicted = allocate(6);
  std::memcpy(evicted.get(), "bytes", 6);
  router.open(Memory::mapped);
  EXPECT_STREQ(static_cast<char*>(installed->clone(evicted.get(), 6).get()), "bytes");
  EXPECT_THAT(fake::calls().copies, ElementsAre(guard.current_stream().stream()));
  EXPECT_THAT(fake::calls().synchronisations, ElementsAre(guard.current_stream().stream()));
}

struct Profiler : c10::MemoryReportingInfoBase {
  void reportMemoryUsage(void*, int64_t size, size_t total, size_t, c10::Device) override {
    reports.emplace_back(size, total);
  }
  void reportOutOfMemory(int64_t size, size_t, size_t, c10::Device) override { refused = size; }
  bool memoryProfilingEnabled() const override { return true; }

  std::vector<std::pair<int64_t, int64_t>> reports;
  int64_t refused = 0;
};

TEST_F(Allocator, ReportsToTheProfiler) {
  const c10::DataPtr outside = allocate(MiB);
  const auto profiler = std::make_shared<Profiler>();
  const c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, profiler);
  router.open();
  allocate(2 * MiB);
  EXPECT_THROW(allocate(2 * arena), c10::OutOfMemoryError);
  EXPECT_THAT(profiler->reports,
              ElementsAre(std::pair(2 * MiB, 3 * MiB), std::pair(-2 * MiB, MiB)));
  EXPECT_EQ(profiler->refused, 2 * arena);
}

TEST_F(Allocator, RefusesGraphsAndPoolsOnlyWhereABlockIsOpen) {
  router.open();
  EXPECT_THAT([] { begin_pool(0); }, Refuses("CUDA graph capture"));
  EXPECT_THAT([] { caching::createOrIncrefPool(0, pool); }, Refuses("MemPool"));
  EXPECT_THAT([] { caching::setCheckpointPoolState(0, nullptr); }, Refuses("outside the block"));
  begin_pool(1);
  end_pool(1);
  router.close();
  begin_pool(0);
  EXPECT_EQ(caching::getPoolUseCount(0, pool), 1);
  router.open();
  end_pool(0);
}

TEST_F(Allocator, GivesPoolsTheDeleterThatInductorExpects) {
  begin_pool(0);
  c10::DataPtr data = allocate(MiB);
  caching::endAllocateToPool(0, pool);
  EXPECT_EQ(data.get_deleter(), caching::get()->raw_deleter());
  EXPECT_TRUE(caching::checkPoolLiveAllocations(0, pool, {data.get()}));
  const auto state = caching::getCheckpointState(0, pool);
  data.clear();
  const caching::CheckpointDelta delta = caching::setCheckpointPoolState(0, state);
  ASSERT_EQ(delta.dataptrs_allocd.size(), 1U);
  EXPECT_EQ(delta.dataptrs_allocd[0].get_deleter(), caching::get()->raw_deleter());
  caching::releasePool(0, pool);
}

TEST_F(Allocator, SharesOnlyPyTorchsMemory) {
  const c10::DataPtr outside = allocate(MiB);
  router.open();
  const c10::DataPtr inside = allocate(MiB);
  size_t size = 0;
  EXPECT_THAT([&] { caching::shareIpcHandle(inside.get()); }, Refuses("send a CPU copy"));
  EXPECT_THAT([&] { caching::getBaseAllocation(inside.get(), &size); }, Refuses("CUDA IPC"));
  EXPECT_FALSE(caching::shareIpcHandle(outside.get()).handle.empty());
  EXPECT_EQ(caching::getBaseAllocation(outside.get(), &size), outside.get());
}

TEST_F(Allocator, PassesEverythingOnAfterTheBlock) {
  router.open();
  allocate(MiB);
  router.close();
  caching::recordHistory(true, nullptr, 16, caching::RecordContext::NEVER, true, {});
  caching::setUserMetadata("note");
  caching::setMemoryFraction(0.5, 0);
  const c10::DataPtr data = allocate(MiB);
  EXPECT_EQ(data.get_deleter(), displaced->raw_deleter());
  EXPECT_TRUE(caching::isHistoryEnabled());
  EXPECT_THAT(caching::snapshot().device_traces[0], testing::Not(IsEmpty()));
  EXPECT_EQ(caching::getUserMetadata(), "note");
  EXPECT_EQ(displaced->getUserMetadata(), "note");
  EXPECT_EQ(displaced->getMemoryFraction(0), 0.5);
  EXPECT_EQ(caching::get()->getMemoryInfo(0).second, fake::card_bytes);
  caching::setMemoryFraction(1, 0);
  caching::recordHistory(false, nullptr, 1, caching::RecordContext::NEVER, true, {});
}

}  // namespace
}  // namespace fam
