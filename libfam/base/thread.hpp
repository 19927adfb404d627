// SPDX-License-Identifier: MIT
// Threads of the library's own.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace fam::base {

// The thread has a name of at most 15 bytes, and takes none of the program's signals.
template <typename Body>
std::thread start_background_thread(const char* name, Body body) {
  return std::thread([name, body = std::move(body)]() mutable {
    ::pthread_setname_np(::pthread_self(), name);
    sigset_t signals;
    sigfillset(&signals);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    body();
  });
}

}  // namespace fam::base
