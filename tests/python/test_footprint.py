# SPDX-License-Identifier: MIT
"""What a block takes from its process and its machine, and what it leaves behind."""

import contextlib
import ctypes
import gc
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import libfam.torch
import pytest
import torch
from harness import DEADLINE, ROOT, Switch, environment, run
from torch.utils.data import DataLoader
from training import compare, offload, seeded, steps

from libfam import Tier

sys.path.append(str(ROOT / "tools/fambench/pytorch"))
import cgroup

MIB = 1 << 20


def status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))


class Mallinfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def allocated():
    """The bytes that malloc has handed out, from its heaps and in mappings of their own."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Mallinfo
    counts = mallinfo().counts
    return counts[4] + counts[7]


def in_a_new_process(function, *arguments, before=()):
    tests = Path(__file__).parent
    variables = environment(PYTHONPATH=f"{tests}:{tests.parent}/system", OMP_NUM_THREADS=1)
    code = f"import sys, test_footprint; test_footprint.{function.__name__}(*sys.argv[1:])"
    run([*before, sys.executable, "-Bc", code, *arguments], env=variables, timeout=5 * DEADLINE)


def train_with_few_addresses():
    compare()
    limit = status("VmSize") + 1024 * MIB
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    compare(lower=[Tier("ddr", "1T")])


def test_a_budget_may_exceed_the_address_space():
    in_a_new_process(train_with_few_addresses)


def train_beside_a_full_file_system(directory):
    switch = Switch(Path(directory, "fabric"), directory, "--nodes", 2, "--hbm", "8M")
    os.environ["FAM_FABRIC"] = str(switch.directory)
    model, optimizer = seeded()
    with offload(model, optimizer, "8MiB"):
        subprocess.run(["cp", "/dev/zero", f"{directory}/filler"], check=False, timeout=DEADLINE)
        assert os.statvfs(directory).f_bavail == 0
        losses = [float(loss) for loss in steps(model, optimizer)]
    assert losses == [float(loss) for loss in steps(*seeded())]


def test_granted_hbm_cannot_be_taken_by_another_program(tmp_path_factory):
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    directory = tmp_path_factory.mktemp("shm")
    mounted += ['mount -t tmpfs -o size=64m,mode=700 none "$0" && exec "$@"', directory]
    if run([*mounted, "true"], check=False).returncode != 0:
        pytest.skip("a small file system needs a user namespace")
    in_a_new_process(train_beside_a_full_file_system, directory, before=mounted)


def test_state_in_a_file_takes_no_ram_for_workers_or_after_the_block(tmp_path, strict):
    model = torch.nn.Module()
    size, count = 2 * MIB, 48
    with libfam.torch.offload(
        model, hbm="8MiB", lower=[Tier("file", "1G", directory=tmp_path)], strict=strict
    ):
        state = [torch.full([size // 4], float(index)) for index in range(count)]
        limit = status("RssAnon") + status("RssShmem") + size * count // 2

        def look(_=None):
            sums = [float(tensor.double().sum()) / tensor.numel() for tensor in state[::4]]
            return sums, status("RssAnon") + status("RssShmem") < limit

        def in_workers():
            return list(DataLoader([0, 1], num_workers=2, collate_fn=look, timeout=DEADLINE))

        assert in_workers() == [(list(range(0, count, 4)), True)] * 2
    for tensor in state:
        tensor += 1
    expected = (list(range(1, count, 4)), True)
    assert look() == expected
    assert in_workers() == [expected] * 2


def live_through_a_job(directory):
    """Its state is twice the budget, and the cap has no room for a second copy of that."""
    lower = [Tier("file", "4G", directory=directory)]
    with libfam.torch.offload(torch.nn.Module(), hbm=384 * MIB, lower=lower):
        state = [torch.full([MIB], float(index)) for index in range(192)]
        torch.save(state, path := Path(directory, "checkpoint"))
        state = torch.load(path)
        path.unlink()
        assert (
            next(iter(DataLoader([0], num_workers=1, collate_fn=lambda _: state[7][0].item()))) == 7
        )
    assert [tensor[-1].item() for tensor in state] == list(range(192))


def test_no_phase_of_a_job_passes_a_real_cap():
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
        if run(["stat", "--file-system", "--format=%T", directory]).stdout.strip() == "tmpfs":
            pytest.skip("/var/tmp is in RAM")
        try:
            group = stack.enter_context(cgroup.capped(768 * MIB))
        except OSError as error:
            pytest.skip(f"this user can make no control group: {error}")
        join = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', group / "cgroup.procs"]
        in_a_new_process(live_through_a_job, directory, before=join)


def test_a_kept_tensor_does_not_keep_the_record_of_its_block():
    model, optimizer = seeded()

    def growth(keep, blocks=2):
        gc.collect()
        kept, before = [], allocated()
        for _ in range(blocks):
            with offload(model, optimizer):
                kept.append(keep(steps(model, optimizer, 12)[-1]))
        gc.collect()
        return (allocated() - before) / blocks

    growth(float)
    assert growth(torch.Tensor.detach) - growth(float) < 128 << 10
