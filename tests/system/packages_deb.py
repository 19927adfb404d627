# SPDX-License-Identifier: MIT
"""`make test-deb`: the packages in build/deb, unpacked on the host and installed in a guest.

The guest's tests share one installation, since DKMS takes minutes. The last one purges it.
"""

import os
import re
import tempfile
from pathlib import Path

import pytest
from conftest import running
from harness import BUILD, ROOT, Fabric, run
from manual import block

NAMES = ["fam-dkms", "fam-doc", "fam-tools", "famvm", "famvm-kernel", "libfam-dev", "libfam1"]
KSELFTESTS = sorted(path for path in BUILD.glob("tests/kselftest/*") if path.is_file())
HEADERS = (BUILD / "share/fam/kernel").resolve().with_name("headers")
LIBRARIES = "usr/lib/x86_64-linux-gnu"
DKMS_SECONDS = 3600
TOPOLOGY = f"""
ram = "3G"
cpus = {min(len(os.sched_getaffinity(0)), 4)}
{(ROOT / "tests/kselftest/topology.toml").read_text()}
"""
# famvm would put the build's tools first, and one kselftest would find the build's library.
INSTALLED = ["env", "-i", "PATH=/usr/sbin:/usr/bin", f"LD_LIBRARY_PATH=/{LIBRARIES}", "TMPDIR=/tmp"]
# Whatever the guest has added to the host's files. A character device marks a removal.
ADDED = "cd /run/layers && find */upper modules -mindepth 1 ! -type c"
EXAMPLE = block("libfam.md", "<string.h>")


def deb(name):
    (path,) = BUILD.glob(f"deb/{name}_*.deb")
    return path


def field(name, key):
    return run(["dpkg-deb", "--field", deb(name), key]).stdout.strip()


@pytest.fixture(scope="module")
def unpacked():
    with tempfile.TemporaryDirectory(prefix="fam-deb-", dir="/tmp") as root:
        for name in NAMES:
            run(["dpkg-deb", "--extract", deb(name), root])
        yield Path(root)


@pytest.fixture
def with_unpacked(unpacked, tmp_path):
    env = {"PATH": f"{unpacked}/usr/bin:/usr/bin", "LD_LIBRARY_PATH": f"{unpacked}/{LIBRARIES}"}
    return lambda script: run(["sh", "-ec", script], cwd=tmp_path, env=env).stdout


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """A function that runs a script in a guest that has the packages, and returns its output."""
    home = tmp_path_factory.mktemp("guest")
    (home / "topology.toml").write_text(TOPOLOGY)
    with running(Fabric, home, "--config", "topology.toml") as fabric:

        def shell(script, *arguments, **options):
            return fabric.output(0, [*INSTALLED, "sh", "-ec", script, "sh", *arguments], **options)

        fabric.run(0, [ROOT / "tests/system/ready_for_dpkg.sh", HEADERS])
        install = 'dpkg --install "$@" || { cat /var/lib/dkms/fam/*/build/make.log; exit 1; }'
        shell(install, *map(deb, NAMES), timeout=DKMS_SECONDS)
        shell("test ! -e /sys/module/fam; modprobe fam; mount -t fam fam /dev/fam")
        yield shell


def test_these_are_all_the_packages():
    assert sorted(path.name.split("_")[0] for path in BUILD.glob("deb/*.deb")) == NAMES
    assert len(KSELFTESTS) > 10


def test_the_dependencies_name_the_shared_libraries():
    assert "libfmt9 (>= " in field("libfam1", "Depends")
    assert "libglib2.0-0 (>= " in field("famvm", "Depends")
    assert "mpi" not in field("fam-tools", "Depends")


@pytest.mark.parametrize(
    ("name", "source", "notice", "holder"),
    [
        ("famvm", "qemu", "qemu", "Fabrice Bellard"),
        ("famvm", "seabios", "seabios", "Kevin O'Connor"),
        ("famvm", "glibc", "glibc", "Free Software Foundation"),
        ("famvm", "gcc-12", "gcc", "Free Software Foundation"),
        ("famvm-kernel", "linux-6.12", "linux", "Linus Torvalds"),
    ],
)
def test_the_work_of_others_has_its_source_and_notice(unpacked, name, source, notice, holder):
    assert f"{source} (= " in field(name, "Built-Using")
    assert holder in (unpacked / f"usr/share/doc/{name}/copyright.{notice}").read_text()


def test_famvm_boots_from_the_packages_files(unpacked, with_unpacked):
    text = unpacked / "usr/share/doc/fam/README.md"
    output = with_unpacked(f"famvm run --nodes 2 -- fam-demo --steps 2 --text {text}")
    assert "Both runs agree bit for bit" in output


def test_cmake_finds_the_library(unpacked, with_unpacked, tmp_path):
    (tmp_path / "example.c").write_text(EXAMPLE)
    (tmp_path / "CMakeLists.txt").write_text(block("installing.md", "find_package"))
    with_unpacked(f"cmake -B out -DCMAKE_PREFIX_PATH={unpacked}/usr; cmake --build out")
    output = with_unpacked("famvm run --native --nodes 1 -- out/example")
    assert output == "hello at 0x550000000000\n"


def test_modprobe_has_loaded_the_module_that_dkms_built(guest):
    release = guest("uname -r")
    assert guest("dkms status fam").endswith(f", {release}, x86_64: installed")
    path = guest("modinfo --filename fam")
    assert path.startswith(f"/lib/modules/{release}/updates/dkms/fam.ko")
    assert guest("ls /sys/class/fam") == "fam0"


def test_udev_would_load_the_module_and_start_the_units(guest):
    assert guest("modprobe --resolve-alias $(cat /sys/class/fam/fam0/device/modalias)") == "fam"
    properties = guest("udevadm test /sys/class/fam/fam0").splitlines()
    assert "SYSTEMD_WANTS=dev-fam.mount fam-borrow.service" in properties
    assert guest("systemd-analyze verify dev-fam.mount fam-borrow.service 2>&1") == ""


def test_a_program_builds_with_pkg_config_and_runs(guest):
    flags = guest("pkg-config --cflags --libs libfam")
    assert flags == "-lfam"
    script = f"cc -xc - {flags} -o /tmp/example; env -u LD_LIBRARY_PATH /tmp/example"
    assert guest(script, input=EXAMPLE) == "hello at 0x550000000000"
    assert guest("famctl get greeting; famctl rm greeting").rstrip("\0") == "hello"


@pytest.mark.parametrize("program", KSELFTESTS, ids=lambda path: path.name)
def test_kselftest(guest, program):
    output = guest('"$1"', program, timeout=600)
    planned = re.search(r"^1\.\.([1-9]\d*)$", output, re.MULTILINE)[1]
    assert f"# Totals: pass:{planned} fail:0 " in output


def test_dkms_skips_a_kernel_of_another_series(guest):
    version = field("fam-dkms", "Version")
    script = """mkdir /lib/modules/6.1.0-1-amd64; ln -s "$2" /lib/modules/6.1.0-1-amd64/build
        dkms build "fam/$1" -k 6.1.0-1-amd64 >&2 || echo $?; rm -r /lib/modules/6.1.0-1-amd64"""
    assert guest(script, version, HEADERS) == "77"


def test_purging_leaves_nothing(guest):
    assert "usr/upper/bin/famctl" in guest(ADDED).splitlines()
    guest('umount /dev/fam; modprobe --remove fam; dpkg --purge "$@"', *NAMES, timeout=900)
    assert [path for path in guest(ADDED).splitlines() if "fam" in path] == []
    assert "not found" in guest("! modprobe fam 2>&1")
    assert "libfam" not in guest("ldconfig --print-cache")
