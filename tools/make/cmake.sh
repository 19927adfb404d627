#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: cmake.sh product | library | configure | tests [TARGET...] | address|thread|fuzz [TARGET...]
#   product          libfam and the tools, without tests
#   library          only libfam and the switch, with the tests configured or not, as they are
#   configure        only generate the build files, with tests
#   tests            the same as product, with the test programs
#   address, thread  the same as tests, under a sanitizer, in build/address or build/thread
#   fuzz             the same as address, with coverage for libFuzzer, in build/fuzz

# shellcheck source=tools/make/common.sh
source "$(dirname "$0")/common.sh"
TOPIC=cmake

# configure OUTPUT TESTS [SANITIZER]
configure() {
  local directory=$1/cmake launcher
  launcher=$(command -v ccache || true)
  local settings=(
    "FAM_OUTPUT_DIR=$1" "FAM_TESTS=$2" "FAM_SANITIZE=${3:-}" CMAKE_EXPORT_COMPILE_COMMANDS=ON
    "CMAKE_C_COMPILER_LAUNCHER=$launcher" "CMAKE_CXX_COMPILER_LAUNCHER=$launcher"
  )
  if [[ -e $directory/build.ninja ]] && has_settings "$directory" "${settings[@]}"; then
    return
  fi
  mkdir -p "$directory"
  logged "$directory/configure.log" \
    cmake -G Ninja -S "$FAM_ROOT/tools/make" -B "$directory" "${settings[@]/#/-D}"
}

# has_settings DIRECTORY NAME=VALUE...
has_settings() {
  local cache setting
  cache=$(sed -E 's/:[A-Z]+=/=/' "$1/CMakeCache.txt")
  shift
  for setting; do
    grep -qxF -- "$setting" <<<"$cache" || return
  done
}

# compile OUTPUT [TARGET...]
compile() {
  local directory=$1/cmake
  shift
  logged "$directory/build.log" ninja -C "$directory" -j "$FAM_JOBS" "$@"
}

variant=${1:-}
shift || true

# `make python` runs beside the other targets, and two ninjas must not share a tree.
if [[ $variant != address && $variant != thread ]]; then
  mkdir -p "$FAM_BUILD"
  exec {lock}>"$FAM_BUILD/cmake.lock"
  flock -w "$LOCK_DEADLINE_SECONDS" "$lock" || die "another build still holds build/cmake.lock"
fi

case $variant in
  product)
    say "building libfam and the tools"
    configure "$FAM_BUILD" OFF
    compile "$FAM_BUILD"
    ;;
  library)
    [[ -e $FAM_BUILD/cmake/build.ninja ]] || configure "$FAM_BUILD" OFF
    compile "$FAM_BUILD" fam fam-switchd fam-pool-device fam-cuda
    ;;
  configure)
    configure "$FAM_BUILD" ON
    compile "$FAM_BUILD" build.ninja
    ;;
  tests)
    say "building libfam, the tools and the tests"
    configure "$FAM_BUILD" ON
    compile "$FAM_BUILD" "$@"
    # The runner runs every kselftest that it finds, so remove those of the past.
    ninja -C "$FAM_BUILD/cmake" -t cleandead >/dev/null
    ;;
  address | thread | fuzz)
    say "building with the $variant sanitizer"
    configure "$FAM_BUILD/$variant" ON "$variant"
    compile "$FAM_BUILD/$variant" "$@"
    ;;
  *) die "usage: cmake.sh product | library | configure | tests|address|thread|fuzz [TARGET...]" ;;
esac
