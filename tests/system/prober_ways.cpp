// SPDX-License-Identifier: MIT
#include "prober_ways.hpp"

#include <fcntl.h>
#include <linux/fam_queue.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <functional>
#include <system_error>

#include "fam_desc.h"

namespace prober {
namespace {

using fam::base::Fd;

constexpr size_t kPage = 4096;
constexpr uint64_t kPatienceNs = 300'000'000'000;
constexpr size_t kProbe = 24;  // a load or store begins here, so si_addr is no page's address

struct alignas(kPage) Page {
  std::array<uint64_t, kPage / sizeof(uint64_t)> words{};
  bool operator==(const Page&) const = default;
};

// Each word holds its offset, and the stamp above that.
Page page_for(const Target& target, size_t offset) {
  Page page;
  for (uint64_t& word : page.words) {
    word = target.stamp << 48 | offset;
    offset += sizeof(word);
  }
  return page;
}

template <typename Result>
Result must(Result result) {
  if (result < 0) {
    throw std::system_error(errno, std::generic_category());
  }
  return result;
}

void must_move_page(ssize_t moved) {
  if (must(moved) != kPage) {
    throw std::system_error(ERANGE, std::generic_category());
  }
}

template <typename Argument>
int call(const Fd& fd, unsigned long number, Argument&& argument) {
  argument.size = sizeof(argument);
  return must(::ioctl(fd.get(), number, &argument));
}

std::byte* map(const Target& target, int protection, int flags) {
  void* address = ::mmap(nullptr, target.size, protection, flags, target.fd.get(), 0);
  must(address == MAP_FAILED ? -1 : 0);
  return static_cast<std::byte*>(address);
}

Fd open_file(const std::string& path, int flags) { return Fd(must(::open(path.c_str(), flags))); }

// A page of the RAM disk that no other access has, in any process. Unlike tmpfs, a block device
// pins the pages of direct I/O.
class DiskPage {
 public:
  DiskPage() {
    while (::fcntl(disk_.get(), F_OFD_SETLK, &lock_) != 0) {
      must(errno == EAGAIN ? 0 : -1);
      lock_.l_start += kPage;
    }
  }

  void write(const void* page) {
    must_move_page(::pwrite(disk_.get(), page, kPage, lock_.l_start));
  }
  void read(void* page) { must_move_page(::pread(disk_.get(), page, kPage, lock_.l_start)); }

 private:
  Fd disk_ = open_file("/dev/ram0", O_RDWR | O_DIRECT);
  struct flock lock_ = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = kPage};
};

std::array<Fd, 2> make_pipe() {
  std::array<int, 2> ends{};
  must(::pipe(ends.data()));
  return {Fd(ends[0]), Fd(ends[1])};
}

struct Fault {
  sigjmp_buf before;
  siginfo_t info;
};
thread_local Fault fault;  // NOLINT(*-non-const-global-variables): a signal handler has no other

// Runs an access that begins at `first`, and holds no object that a jump would skip.
std::string guarded(const std::byte* first, const std::function<bool()>& access) {
  if (sigsetjmp(fault.before, 1) == 0) {
    return access() ? "ok" : "wrong";
  }
  if (fault.info.si_addr != first) {
    return "SIGBUS-elsewhere";
  }
  if (fault.info.si_signo == SIGSEGV) {
    return "SIGSEGV";
  }
  return fault.info.si_code == BUS_MCEERR_AR ? "SIGBUS-poison" : "SIGBUS";
}

std::string load(const std::byte* address, const Page& expected) {
  return guarded(address + kProbe, [&] {
    (void)*static_cast<const volatile std::byte*>(address + kProbe);
    return std::memcmp(address, &expected, kPage) == 0;
  });
}

std::string store(std::byte* address, const Page& page) {
  return guarded(address + kProbe, [&] {
    *reinterpret_cast<volatile uint64_t*>(address + kProbe) = page.words[kProbe / sizeof(uint64_t)];
    std::memcpy(address, &page, kPage);
    return true;
  });
}

void transfer(const Queue& queue, fam_desc desc) {
  desc.op = FAM_DESC_COPY;
  desc.length = kPage;
  fam_result result{};
  call(queue.fd, FAM_IOC_SUBMIT,
       fam_ioc_submit{.count = 1, .transfers = reinterpret_cast<uintptr_t>(&desc)});
  call(queue.fd, FAM_IOC_COLLECT,
       fam_ioc_collect{.least = 1,
                       .most = 1,
                       .results = reinterpret_cast<uintptr_t>(&result),
                       .timeout_ns = kPatienceNs});
  errno = -result.status;
  must(result.status);
}

uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// Each copies the page at an offset to, or from, a Page.
using Copy = void (*)(Target&, size_t, Page&);

const std::map<std::string, Copy>& readers() {
  static const std::map<std::string, Copy> kWays = {
      {"read",
       [](Target& target, size_t offset, Page& page) {
         must_move_page(::pread(target.fd.get(), &page, kPage, static_cast<off_t>(offset)));
       }},
      {"splice-out",
       [](Target& target, size_t offset, Page& page) {
         const auto [out, in] = make_pipe();
         auto position = static_cast<loff_t>(offset);
         must_move_page(::splice(target.fd.get(), &position, in.get(), nullptr, kPage, 0));
         must_move_page(::read(out.get(), &page, kPage));
       }},
      {"direct-out",
       [](Target& target, size_t offset, Page& page) {
         DiskPage disk;
         disk.write(target.shared + offset);
         disk.read(&page);
       }},
      {"get",
       [](Target& target, size_t offset, Page& page) {
         const Queue& queue = target.queues.at("get");
         transfer(queue, {.dst = address_of(&page), .src = offset, .src_handle = queue.handle});
       }},
      {"get-mapped",
       [](Target& target, size_t offset, Page& page) {
         transfer(target.queues.at("get-mapped"),
                  {.dst = address_of(&page), .src = address_of(target.shared + offset)});
       }},
      {"unpin",
       [](Target& target, size_t /*offset*/, Page& page) {
         const Fd pipe = std::move(target.pipe);
         must_move_page(::read(pipe.get(), &page, kPage));
       }},
  };
  return kWays;
}

const std::map<std::string, Copy>& writers() {
  static const std::map<std::string, Copy> kWays = {
      {"write",
       [](Target& target, size_t offset, Page& page) {
         must_move_page(::pwrite(target.fd.get(), &page, kPage, static_cast<off_t>(offset)));
       }},
      {"splice-in",
       [](Target& target, size_t offset, Page& page) {
         const auto [out, in] = make_pipe();
         auto position = static_cast<loff_t>(offset);
         must_move_page(::write(in.get(), &page, kPage));
         must_move_page(::splice(out.get(), nullptr, target.fd.get(), &position, kPage, 0));
       }},
      {"direct-in",
       [](Target& target, size_t offset, Page& page) {
         DiskPage disk;
         disk.write(&page);
         disk.read(target.shared + offset);
       }},
      {"put",
       [](Target& target, size_t offset, Page& page) {
         const Queue& queue = target.queues.at("put");
         transfer(queue, {.dst = offset, .src = address_of(&page), .dst_handle = queue.handle});
       }},
      {"put-mapped",
       [](Target& target, size_t offset, Page& page) {
         transfer(target.queues.at("put-mapped"),
                  {.dst = address_of(target.shared + offset), .src = address_of(&page)});
       }},
      {"proc-mem",
       [](Target& target, size_t offset, Page& page) {
         const auto position = static_cast<off_t>(address_of(target.shared + offset));
         must_move_page(
             ::pwrite(open_file("/proc/self/mem", O_RDWR).get(), &page, kPage, position));
       }},
  };
  return kWays;
}

void wait_while(Target& target, size_t offset, uint64_t expected) {
  call(target.fd, FAM_IOC_WAIT,
       fam_ioc_wait{.expected = static_cast<uint32_t>(expected),
                    .offset = offset,
                    .timeout_ns = kPatienceNs});
}

// Returns once the kernel has pinned the page, and waits for the zeros to store there.
void hold_store(Target& target, size_t offset, Page& /*page*/) {
  target.hold = Fd(static_cast<int>(must(::syscall(SYS_userfaultfd, 0))));
  void* zeros = ::mmap(nullptr, kPage, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  uffdio_api api{.api = UFFD_API};
  uffdio_register range{.range = {address_of(zeros), kPage}, .mode = UFFDIO_REGISTER_MODE_MISSING};
  must(::ioctl(target.hold.get(), UFFDIO_API, &api));
  must(::ioctl(target.hold.get(), UFFDIO_REGISTER, &range));
  const iovec from{zeros, kPage};
  const iovec to{target.shared + offset, kPage};
  target.held = std::async(std::launch::async,
                           [=] { return ::process_vm_writev(::getpid(), &from, 1, &to, 1, 0); });
  uffd_msg message{};
  must(::read(target.hold.get(), &message, sizeof(message)));
}

// These move no page, and are given the one that is expected.
const std::map<std::string, Copy>& calls() {
  static const std::map<std::string, Copy> kWays = {
      {"look", [](Target& target, size_t offset,
                  Page& page) { wait_while(target, offset, ~page.words[0]); }},
      {"sleep", [](Target& target, size_t offset,
                   Page& page) { wait_while(target, offset, page.words[0]); }},
      {"wake",
       [](Target& target, size_t offset, Page& /*page*/) {
         call(target.fd, FAM_IOC_WAKE, fam_ioc_wake{.offset = offset});
       }},
      {"pin",
       [](Target& target, size_t offset, Page& /*page*/) {
         auto [out, in] = make_pipe();
         const iovec range{target.shared + offset, kPage};
         must_move_page(::vmsplice(in.get(), &range, 1, 0));
         target.pipe = std::move(out);
       }},
      {"hold-store", hold_store},
      {"finish-store",
       [](Target& target, size_t /*offset*/, Page& /*page*/) {
         target.hold.reset();
         must_move_page(target.held.get());
       }},
      {"remap",
       [](Target& target, size_t /*offset*/, Page& /*page*/) {
         target.shared = map(target, PROT_READ | PROT_WRITE, MAP_SHARED);
       }},
      {"protect", [](Target& target, size_t /*offset*/,
                     Page& /*page*/) { must(::mprotect(target.shared, target.size, PROT_READ)); }},
      {"unprotect",
       [](Target& target, size_t /*offset*/, Page& /*page*/) {
         must(::mprotect(target.shared, target.size, PROT_READ | PROT_WRITE));
       }},
      {"reopen",
       [](Target& target, size_t /*offset*/, Page& /*page*/) { open_file(target.path, O_RDWR); }},
      {"lock-mm",  // takes mmap_lock for writing
       [](Target& /*target*/, size_t /*offset*/, Page& /*page*/) {
         must(::munmap(::mmap(nullptr, kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                       kPage));
       }},
  };
  return kWays;
}

std::string fill(Target& target) {
  for (size_t offset = 0; offset < target.size; offset += kPage) {
    if (std::string outcome = store(target.shared + offset, page_for(target, offset));
        outcome != "ok") {
      return outcome;
    }
  }
  return "ok";
}

// Goes over the whole window in one way, for as long as that is "ok".
std::string repeat(Target& target, const std::string& way) {
  for (size_t offset = 0;; offset = (offset + kPage) % target.size) {
    if (std::string outcome = reach(target, way, offset); outcome != "ok") {
      return outcome;
    }
  }
}

std::string reach_or_throw(Target& target, const std::string& way, size_t offset) {
  Page page = page_for(target, offset);
  if (way == "load") {
    return load(target.shared + offset, page);
  }
  if (way == "store") {
    return store(target.shared + offset, page);
  }
  if (way == "copy-on-write") {  // of the last byte alone, so that the rest is the window's
    std::byte* address = target.copied + offset;
    must(::madvise(address, kPage, MADV_DONTNEED));
    return guarded(address + kPage - 1, [&] {
      *static_cast<volatile std::byte*>(address + kPage - 1) = {};
      return std::memcmp(address, &page, kPage - 1) == 0;
    });
  }
  if (way == "fill") {
    return fill(target);
  }
  if (way == "unpin-once-unmapped") {
    repeat(target, "load");
    return reach(target, "unpin", offset);
  }
  if (way.starts_with("repeat-")) {
    return repeat(target, way.substr(way.find('-') + 1));
  }
  if (readers().contains(way)) {
    Page found;
    readers().at(way)(target, offset, found);
    return found == page ? "ok" : "wrong";
  }
  (writers().contains(way) ? writers() : calls()).at(way)(target, offset, page);
  return "ok";
}

}  // namespace

Target::Target(const std::string& file, size_t bytes, bool writable)
    : path(file),
      size(bytes),
      fd(open_file(file, writable ? O_RDWR : O_RDONLY)),
      shared(map(*this, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED)) {
  if (!file.starts_with("/dev/fam/")) {
    return;
  }
  copied = map(*this, PROT_READ | PROT_WRITE, MAP_PRIVATE);
  const Fd directory = open_file("/dev/fam", O_RDONLY);
  for (const char* way : {"get", "get-mapped", "put", "put-mapped"}) {
    Queue& queue = queues[way];
    queue.fd = Fd(call(directory, FAM_IOC_QUEUE, fam_ioc_queue{.depth = 1}));
    queue.handle = call(queue.fd, FAM_IOC_ADD_WINDOW, fam_ioc_add_window{.fd = fd.get()});
  }
}

void catch_faults() {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int /*number*/, siginfo_t* info, void* /*context*/) {
    fault.info = *info;
    siglongjmp(fault.before, 1);
  };
  must(::sigaction(SIGBUS, &action, nullptr));
  must(::sigaction(SIGSEGV, &action, nullptr));
}

std::string reach(Target& target, const std::string& way, size_t offset) {
  try {
    return reach_or_throw(target, way, offset);
  } catch (const std::system_error& error) {
    return ::strerrorname_np(error.code().value());
  }
}

}  // namespace prober
