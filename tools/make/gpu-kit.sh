#!/bin/bash
# SPDX-License-Identifier: MIT
# Usage: gpu-kit.sh pack | check | run
#   pack   make build/gpu-kit, after `python.sh install`
#   check  refuse unless there is a GPU, and a Python whose PyTorch can use it
#   run    run the kit's three commands on that GPU

# shellcheck source=tools/make/common.sh
source "$(dirname "$0")/common.sh"
TOPIC=gpu-kit

readonly KIT=$FAM_BUILD/gpu-kit
readonly WORK=$FAM_BUILD/wheel
readonly MAX_MIB=50
readonly REQUIREMENTS=$FAM_ROOT/tools/make/gpu-kit-requirements.txt
readonly LIBRARY=$FAM_BUILD/lib/libfam.so.1 SWITCH=$FAM_BUILD/bin/fam-switchd
# The Debian packages of the libraries that auditwheel copies into the wheel.
readonly BUNDLED=(libfmt9 libnuma1 libtomlplusplus3 liburing2)
# These keep their places, because the tests and the software device find each other by them.
readonly SOURCES=(LICENSE tools/gpu-kit/gpukit tools/examples/finetune.py tests/device tests/python
  tests/system/harness.py libfam/pool/device/cuda/driver_api.hpp
  libfam/python/libfam/torch/_offload/native/backend.hpp)
readonly PROGRAMS=(build/tests/libsoftcuda.so build/tests/device-conformance-test)

export PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1

install_tools() {
  say "installing auditwheel"
  /usr/bin/python3 -m venv venv
  logged pip.log venv/bin/python -m pip install --only-binary=:all: -r "$REQUIREMENTS"
}

# The wheel of `make python` uses the checkout's libfam and switch. Putting those inside gives what
# `pip install ./libfam` does, without compiling them again.
make_wheel() {
  local entry tools tree package
  entry=python-wheel-$(digest <"$REQUIREMENTS")
  cache_entry "$entry" install_tools
  tools=$FAM_CACHE/$entry/venv/bin
  say "making the wheel self-contained"
  rm -rf "$WORK"
  mkdir -p "$WORK"
  logged "$WORK/unpack.log" "$tools/python" -m wheel unpack --dest "$WORK/tree" "$1"
  tree=$(echo "$WORK"/tree/*)
  cp "$LIBRARY" "$SWITCH" "$tree/libfam"
  strip --strip-unneeded "$tree"/libfam/{libfam.so.1,fam-switchd}
  # shellcheck disable=SC2016
  "$tools/patchelf" --force-rpath --set-rpath '$ORIGIN' "$tree"/libfam/_core.*.so
  for package in "${BUNDLED[@]}"; do
    cp "/usr/share/doc/$package/copyright" "$(echo "$tree"/*.dist-info)/licenses/$package"
  done
  logged "$WORK/pack.log" "$tools/python" -m wheel pack --dest-dir "$WORK" "$tree"
  PATH=$tools:$PATH logged "$WORK/repair.log" \
    "$tools/python" -m auditwheel repair --wheel-dir "$WORK/repaired" "$WORK"/*.whl
}

pack() {
  local plain=("$FAM_BUILD"/python/wheel/*.whl) inputs mib
  [[ -e ${plain[0]} ]] || die "the package is not built; run \`make gpu-kit\`"
  [[ ${plain[0]} == *-abi3-* ]] ||
    say "warning: this wheel suits only Python 3.11; put micromamba on PATH for one that suits 3.12 and later"
  inputs=$(digest_files "${plain[0]}" "$LIBRARY" "$SWITCH" "$REQUIREMENTS" "${BASH_SOURCE[0]}")
  if [[ ! -e $WORK/inputs || $(<"$WORK/inputs") != "$inputs" ]]; then
    make_wheel "${plain[0]}"
    echo "$inputs" >"$WORK/inputs"
  fi

  cd "$FAM_ROOT"
  rm -rf "$KIT"
  mkdir "$KIT"
  tar --create --exclude=__pycache__ "${SOURCES[@]}" "${PROGRAMS[@]}" | tar --extract -C "$KIT"
  strip --strip-debug "${PROGRAMS[@]/#/$KIT/}"
  cp tools/gpu-kit/run "$WORK"/repaired/*.whl "$KIT"
  { git describe --always --dirty --abbrev=40 --exclude='*' 2>/dev/null || echo unknown; } >"$KIT/commit"
  mib=$(du --summarize --apparent-size --block-size=1M "$KIT" | cut -f1)
  ((mib <= MAX_MIB)) || die "build/gpu-kit has $mib MiB, and may have $MAX_MIB; pack less"
  say "build/gpu-kit is ready ($mib MiB)"
}

# The PyTorch of `make python` is usually one for the CPU.
choose_python() {
  export PYTHON=${PYTHON:-python3}
  "$PYTHON" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null ||
    die "there is no GPU that PyTorch in ${PYTHON@Q} can use; set PYTHON to a Python with a CUDA build of PyTorch, or try the kit without a GPU by \`make test ONLY=gpu-kit\`"
}

case ${1:-} in
  pack) pack ;;
  check) choose_python ;;
  run)
    choose_python
    status=0
    for command in probes tests bench; do
      "$KIT/run" "$command" --out "$FAM_BUILD/logs/gpu" || status=1
    done
    exit "$status"
    ;;
  *) die "usage: gpu-kit.sh pack | check | run" ;;
esac
