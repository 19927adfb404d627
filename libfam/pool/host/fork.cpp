// SPDX-License-Identifier: MIT
#include "pool/host/fork.hpp"

#include <pthread.h>

#include <new>

namespace fam::pool::host {
namespace {

// Taken before any object's lock. The fabric's fork handlers take its locks after these.
std::mutex list_mutex;
ForkSafe* first = nullptr;
thread_local void (*in_child)() = nullptr;  // during a fork that has taken the locks

// Ahead of the fabric's handler that starts a thread, whose memory could land where a buffer was.
[[gnu::constructor(101)]] void watch_children() {
  ::pthread_atfork(nullptr, nullptr, [] {
    if (in_child != nullptr) {
      in_child();
    }
  });
}

}  // namespace

void ForkSafe::watch_forks() {
  static const int status = ::pthread_atfork(before_fork, after_fork, nullptr);
  if (status != 0) {
    throw std::bad_alloc();
  }
  const std::scoped_lock held(list_mutex);
  next_ = first;
  first = this;
}

void ForkSafe::ignore_forks() noexcept {
  const std::scoped_lock held(list_mutex);
  ForkSafe** link = &first;
  while (*link != this) {
    link = &(*link)->next_;
  }
  *link = next_;
}

void ForkSafe::before_fork() noexcept {
  list_mutex.lock();
  in_child = after_fork_in_child;
  for (ForkSafe* object = first; object != nullptr; object = object->next_) {
    object->mutex_.lock();
    object->inner_mutex().lock();
    object->prepare_child();
  }
}

void ForkSafe::after_fork() noexcept {
  for (ForkSafe* object = first; object != nullptr; object = object->next_) {
    object->inner_mutex().unlock();
    object->mutex_.unlock();
  }
  in_child = nullptr;
  list_mutex.unlock();
}

void ForkSafe::after_fork_in_child() noexcept {
  for (ForkSafe* object = first; object != nullptr; object = object->next_) {
    object->become_child();
  }
  after_fork();
}

}  // namespace fam::pool::host
