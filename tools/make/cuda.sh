#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: cuda.sh headers | configure | build [TARGET...]
#   headers    put CUDA's headers in the cache, and print the directory that has cuda.h
#   configure  also fetch the CUDA builds of PyTorch, and generate the tree of tests/device/cuda
#   build      also build that tree, into build/cuda
# All comes from PyPI's wheels, so neither a GPU nor a toolkit is needed.

# shellcheck source=tools/make/common.sh
source "$(dirname "$0")/common.sh"
TOPIC=cuda

readonly TORCH_VERSIONS=(2.13.0 2.11.0)
# Both of them depend on this wheel. They do not depend on the next, which is the compiler's.
readonly RUNTIME=nvidia-cuda-runtime==13.0.96
readonly COMPILER_HEADERS=nvidia-cuda-crt==13.0.88
readonly TORCH_PARTS=('torch/version.py' 'torch/include/*' 'torch/lib/libc10*.so'
  'torch/lib/libtorch_cpu.so' 'torch/lib/libtorch_cuda.so')
readonly OUTPUT=$FAM_BUILD/cuda

export PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONNOUSERSITE=1
unset PYTHONPATH PYTHONHOME

# unpack REQUIREMENT PATTERN...: the wheel's files that match, into the current directory.
unpack() {
  local requirement=$1
  shift
  say "fetching $requirement"
  [[ -d download ]] || /usr/bin/python3 -m venv download
  logged pip.log download/bin/python -m pip download --no-cache-dir --no-deps --only-binary=:all: \
    --python-version 3.12 --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
    --dest download "$requirement"
  unzip -q download/*.whl "$@"
  rm download/*.whl
}

fill_headers() {
  unpack "$RUNTIME" 'nvidia/*'
  unpack "$COMPILER_HEADERS" 'nvidia/*'
  rm -r download
}

# Laid out as site-packages is after `pip install torch`.
fill_torch() {
  unpack "torch==$1" "${TORCH_PARTS[@]}"
  unpack "$RUNTIME" 'nvidia/*'
  rm -r download
}

fetch_headers() {
  local entry
  entry=cuda-headers-$(digest <<<"$RUNTIME $COMPILER_HEADERS")
  cache_entry "$entry" fill_headers
  HEADERS=$FAM_CACHE/$entry/nvidia/cu13/include
  link_output "$HEADERS" cuda/include
}

configure() {
  local version entry sites=() IFS=';'
  fetch_headers
  for version in "${TORCH_VERSIONS[@]}"; do
    entry=pytorch-$version-cuda-$(digest <<<"$RUNTIME ${TORCH_PARTS[*]}")
    cache_entry "$entry" fill_torch "$version"
    link_output "$FAM_CACHE/$entry" "cuda/site-${version%.*}"
    sites+=("${version%.*}=$FAM_CACHE/$entry")
  done
  exec {lock}>"$OUTPUT/cmake.lock"
  flock -w "$LOCK_DEADLINE_SECONDS" "$lock" || die "another build still holds $OUTPUT/cmake.lock"
  logged "$OUTPUT/configure.log" cmake -G Ninja -S "$FAM_ROOT/tests/device/cuda" \
    -B "$OUTPUT/cmake" "-DFAM_OUTPUT_DIR=$OUTPUT" "-DFAM_CUDA_HEADERS=$HEADERS" \
    "-DFAM_TORCH_SITES=${sites[*]}" "-DCMAKE_CXX_COMPILER_LAUNCHER=$(command -v ccache || true)"
}

case ${1:-} in
  headers)
    fetch_headers
    echo "$HEADERS"
    ;;
  configure) configure ;;
  build)
    shift
    configure
    say "building against CUDA's headers and the CUDA builds of PyTorch"
    logged "$OUTPUT/build.log" ninja -C "$OUTPUT/cmake" -j "$FAM_JOBS" "$@"
    ;;
  *) die "usage: cuda.sh headers | configure | build [TARGET...]" ;;
esac
