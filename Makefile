# SPDX-License-Identifier: MIT
# The entry points. The work is done by tools/make/; see Documentation/building.md.

define HELP
make                    Build everything into build/; installs nothing
make demo [TEXT=FILE]   Install what is missing, boot two nodes and train on FILE
make test [ONLY=SUITES] Install what is missing and run the tests
make install            Copy fam to PREFIX (/usr/local) below DESTDIR; also make uninstall
make deb                Build Debian packages into build/deb/
make test-deb           Install those in a guest, and test them there
make baselines          Rewrite the baselines of the public interface
make test-debug         Run the module's tests on a kernel with KASAN and lockdep
make lint [FILES=...]   Run the formatters' checks and the static analysers
make format [FILES=...] Format C++ and Python sources
make chaos [OPTIONS=..] Inject random faults into a fabric at work; try OPTIONS=--help
make bench              Run every benchmark
make gpu-kit            Pack probes, tests and benchmarks for a GPU into build/gpu-kit/
make test-gpu           Run those on this machine's GPU; also PYTHON=PATH
make fuzz [TIME=600]    Run each fuzzer for TIME seconds; also ONLY=NAMES, SEED=N
make python             Make build/python/bin/python, with libfam and PyTorch
make host|qemu|kmod     Build only libfam and the tools, QEMU, or the module
make clean              Remove build/; downloads and QEMU stay in the cache
JOBS=N limits each compile to N processes.
endef
export HELP

MAKEFLAGS += --no-print-directory --no-builtin-rules
.SILENT:
.PHONY: all demo test lint format bench python host qemu kmod clean help
.PHONY: deb test-deb baselines gpu-kit test-gpu gpu-kit-parts
.PHONY: install uninstall chaos fuzz test-debug debug-kernel cuda qtest kernel kernel-tools build-packages

# These reach the scripts through the environment, so that neither make nor a
# shell ever expands them.
MAKEOVERRIDES :=
unexport TEXT ONLY FILES PWD
unexport TIME SEED OPTIONS PREFIX DESTDIR
export FAM_MAKE_PREFIX := $(value PREFIX)
export FAM_MAKE_DESTDIR := $(value DESTDIR)
export FAM_MAKE_TIME := $(value TIME)
export FAM_MAKE_SEED := $(value SEED)
export FAM_MAKE_TEXT := $(value TEXT)
export FAM_MAKE_ONLY := $(value ONLY)
export FAM_MAKE_FILES := $(value FILES)
export FAM_MAKE_OPTIONS := $(value OPTIONS)
export FAM_MAKE_PWD := $(value PWD)

# Side by side, so that downloads and configure scripts overlap the compiles.
SIDE_BY_SIDE = MAKEFLAGS= $(MAKE) -j3

all: build-packages
	$(SIDE_BY_SIDE) qemu kmod host

demo:
	tools/make/demo.sh check
	tools/make/packages.sh install build
	$(SIDE_BY_SIDE) qemu kmod host
	tools/make/demo.sh run

test:
	tools/make/packages.sh install build python test
	PYTHONPATH=tests /usr/bin/python3 -B -m runner

# Under sudo, a build would start afresh in root's cache.
install: $(if $(SUDO_UID),,all)
	tools/make/install.sh install

uninstall:
	tools/make/install.sh uninstall

deb:
	tools/make/packages.sh install build deb
	$(SIDE_BY_SIDE) qemu kmod host
	tools/make/deb.sh

test-deb: deb
	tools/make/packages.sh install test test-deb
	FAM_MAKE_ONLY=packages-deb PYTHONPATH=tests /usr/bin/python3 -B -m runner

test-debug:
	tools/make/packages.sh install build test debug
	FAM_MAKE_ONLY='debug-*' PYTHONPATH=tests /usr/bin/python3 -B -m runner

baselines:
	tools/make/packages.sh install build test
	$(SIDE_BY_SIDE) qemu kmod cmake-tests TARGETS_tests='interface-parts famvm-agent'
	/usr/bin/python3 -B tests/interface/rewrite.py

lint:
	tools/make/packages.sh install build python test lint bench
	tools/make/lint.sh check

format:
	tools/make/packages.sh install lint
	tools/make/lint.sh format

bench:
	tools/make/packages.sh install build python bench
	$(SIDE_BY_SIDE) qemu kmod host python
	build/bin/fambench all
	for name in offload embedding prefix collectives; do build/bin/fambench-torch $$name || exit; done

python:
	tools/make/packages.sh install build python
	tools/make/python.sh install

gpu-kit:
	tools/make/packages.sh install build python test
	$(MAKE) gpu-kit-parts

test-gpu:
	tools/make/gpu-kit.sh check
	$(MAKE) gpu-kit
	tools/make/gpu-kit.sh run

fuzz:
	tools/make/packages.sh install build test
	tools/make/fuzz.sh

chaos:
	tools/make/packages.sh install build test
	$(SIDE_BY_SIDE) qemu kmod python cmake-tests TARGETS_tests=chaos-parts
	PYTHONPATH=tests /usr/bin/python3 -B -m chaos

host: build-packages
	tools/make/cmake.sh product

qemu: build-packages
	qemu-device/build-qemu.sh qemu

kmod: kernel
	tools/make/kernel.sh module

kernel: build-packages
	tools/make/kernel.sh image

# The test runner asks for these, as its chosen suites need them.
qtest: qemu
	qemu-device/build-qemu.sh qtest

cuda:
	tools/make/cuda.sh build

gpu-kit-parts: python kernel-tools
	tools/make/cmake.sh tests softcuda device-conformance-test
	tools/make/gpu-kit.sh pack

debug-kernel:
	tools/make/packages.sh check build debug
	tools/make/kernel.sh debug

cmake-%: kernel-tools
	tools/make/cmake.sh $* $(TARGETS_$*)

kernel-tools: build-packages
	tools/make/kernel.sh tools

build-packages:
	tools/make/packages.sh check build

clean:
	rm -rf build

help:
	echo "$$HELP"
