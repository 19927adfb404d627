// SPDX-License-Identifier: MIT
#include "pool/host/nameless_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/size.hpp"
#include "base/text.hpp"

namespace fam::pool::host {

base::Fd make_nameless_file(const std::string& directory) {
  base::Fd fd(::open(directory.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600));
  if (!fd && errno == EOPNOTSUPP) {
    std::string path = directory + "/fam-pool.XXXXXX";
    fd.reset(::mkostemp(path.data(), O_CLOEXEC));
    if (fd) {
      ::unlink(path.c_str());
    }
  }
  if (!fd) {
    const int code = errno;
    base::fail(code, "cannot make a file in {}: {}; name a directory that you may write to",
               base::quote(directory), base::describe(code));
  }
  return fd;
}

base::Fd make_memfd() {
  base::Fd fd(::memfd_create("fam-pool", MFD_CLOEXEC));
  if (!fd) {
    base::fail_errno("cannot make a memfd");
  }
  return fd;
}

void require_file_size(std::string_view name, uint64_t size) {
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    base::fail(EFBIG, "{} would grow to {}, past the file size limit of {}; raise 'ulimit -f'",
               name, base::format_size(size), base::format_size(limit.rlim_cur));
  }
}

}  // namespace fam::pool::host
