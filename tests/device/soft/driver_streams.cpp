// SPDX-License-Identifier: MIT
// The driver's calls for streams and events, and for the work that it queues.
#include "device/soft/calls.hpp"

namespace fam::soft {
namespace {

constexpr unsigned kEventBlockingSync = 1;

Result readiness(bool ready) { return ready ? Result::kSuccess : Result::kNotReady; }

bool is_dropped(uint64_t nth, StreamHandle stream) {
  const Faults& faults = process().faults;
  return faults.dropped_waits.contains(nth) ||
         faults.streams_without_waits.contains(number_of(stream));
}

Event& timed_event(Gpu& gpu, EventHandle handle) {
  Event& event = gpu.streams.event(number_of(handle));
  require(event.timed, "the event was created without timing", kInvalidHandle);
  require(event.recorded, "the event was never recorded", kInvalidHandle);
  return event;
}

}  // namespace

extern "C" Result cuStreamCreate(StreamHandle* stream, unsigned flags) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    require((flags & ~cuda::kStreamNonBlocking) == 0, "the flags are not known");
    StreamHandle& result = out(stream);
    result = reinterpret_cast<StreamHandle>(gpu.streams.create_stream(flags == 0));
  });
}

extern "C" Result cuStreamDestroy_v2(StreamHandle stream) {
  return call(__func__, Needs::kContext,
              [&](Gpu& gpu) { gpu.streams.destroy_stream(number_of(stream)); });
}

extern "C" Result cuStreamQuery(StreamHandle handle) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    Stream& stream = gpu.streams.stream(number_of(handle));
    return readiness(gpu.streams.poll(gpu.streams.awaited(stream), stream.polls));
  });
}

extern "C" Result cuStreamSynchronize(StreamHandle stream) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    ++gpu.counts.host_waits;
    gpu.streams.synchronize(gpu.streams.awaited(gpu.streams.stream(number_of(stream))));
  });
}

extern "C" Result cuStreamWaitEvent(StreamHandle handle, EventHandle event, unsigned flags) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    require(flags == 0, "the flags are not 0");
    Stream& stream = gpu.streams.stream(number_of(handle));
    const Moment& moment = gpu.streams.event(number_of(event)).moment;
    gpu.streams.catch_up(stream);
    if (!is_dropped(gpu.counts.stream_waits++, handle)) {
      stream.end.join(moment);
    } else if (!stream.end.clock.covers(moment.clock)) {
      ++gpu.counts.dropped_waits;
    }
  });
}

extern "C" Result cuEventCreate(EventHandle* event, unsigned flags) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    require((flags & ~(kEventBlockingSync | cuda::kEventDisableTiming)) == 0,
            "the flags are not known");
    EventHandle& result = out(event);
    const bool timed = (flags & cuda::kEventDisableTiming) == 0;
    result = reinterpret_cast<EventHandle>(gpu.streams.create_event(timed));
  });
}

extern "C" Result cuEventDestroy_v2(EventHandle event) {
  return call(__func__, Needs::kContext,
              [&](Gpu& gpu) { gpu.streams.destroy_event(number_of(event)); });
}

extern "C" Result cuEventRecord(EventHandle event, StreamHandle handle) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    Event& recorded = gpu.streams.event(number_of(event));
    Stream& stream = gpu.streams.stream(number_of(handle));
    gpu.streams.catch_up(stream);
    recorded.record(stream.end);
  });
}

extern "C" Result cuEventQuery(EventHandle handle) {
  return call(__func__, Needs::kInit, [&](Gpu& gpu) {
    Event& event = gpu.streams.event(number_of(handle));
    return readiness(gpu.streams.poll(event.moment, event.polls));
  });
}

extern "C" Result cuEventSynchronize(EventHandle event) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    ++gpu.counts.host_waits;
    gpu.streams.synchronize(gpu.streams.event(number_of(event)).moment);
  });
}

extern "C" Result cuEventElapsedTime(float* milliseconds, EventHandle from, EventHandle to) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    float& result = out(milliseconds);
    Moment both = timed_event(gpu, from).moment;
    Event& end = timed_event(gpu, to);
    const auto nanoseconds = static_cast<int64_t>(end.moment.time - both.time);
    both.join(end.moment);
    if (!gpu.streams.poll(both, end.polls)) {
      return Result::kNotReady;
    }
    result = static_cast<float>(static_cast<double>(nanoseconds) / 1e6);
    return Result::kSuccess;
  });
}

extern "C" Result cuMemcpyAsync(Address to, Address from, size_t size, StreamHandle stream) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    if (size != 0) {
      gpu.copy(number_of(stream), Range::of(to, size), Range::of(from, size));
    }
  });
}

extern "C" Result cuMemsetD8Async(Address address, unsigned char value, size_t size,
                                  StreamHandle stream) {
  return call(__func__, Needs::kContext, [&](Gpu& gpu) {
    if (size != 0) {
      gpu.fill(number_of(stream), Range::of(address, size), value);
    }
  });
}

}  // namespace fam::soft
