# SPDX-License-Identifier: MIT
"""The device's engine in real guests: the memory model, the IOMMU, pacing and telemetry."""

import json
import re

import pytest
from harness import BUILD

LITMUS = BUILD / "tests/litmus"
ENGINE_TEST = BUILD / "tests/engine-test"
KSELFTESTS = BUILD / "tests/kselftest"
DATA_BYTES = 320 << 10  # of a round of the litmus tests
ROUNDS = 200
MIB = 1 << 20
IOMMU = ("--qemu-arg=-device", "--qemu-arg=intel-iommu")
IOMMU += ("--kernel-arg=intel_iommu=on", "--kernel-arg=iommu.strict=1")


def litmus(fabric, name, first=()):
    """What both sides print. `first` goes before node 0's command."""
    fabric.run(1, "famctl create litmus 1M")
    sides = [
        fabric.start(0, [*first, LITMUS, "--rank", 0, name]),
        fabric.start(1, [LITMUS, "--rank", 1, name]),
    ]
    return [side.wait().stdout for side in sides]


def traffic(fabric, node, name):
    numbers = fabric.output(node, ["cat", f"/sys/class/fam/fam0/traffic/{name}"]).split()
    assert len(numbers) == 8
    return int(numbers[0])


@pytest.mark.parametrize(
    "name",
    [
        "signal",
        "link",
        "fence",
        "stores-then-transfer",
        "completion-then-store",
        "load-then-transfer",
        "store-buffering",
        "atomicity",
    ],
)
def test_two_guests_see_nothing_that_the_memory_model_forbids(fabric, name):
    assert litmus(fabric, name) == [f"0 of {ROUNDS}\n"] * 2


def test_both_ports_count_a_guests_transfers_and_its_kernel_traces_them(fabric):
    script = """
        mkdir /tmp/tracing && mount -t tracefs tracefs /tmp/tracing && cd /tmp/tracing
        echo > trace; echo 1 > events/fam/enable; "$@"; echo 0 > events/fam/enable
        cat trace; cd /; umount /tmp/tracing; rmdir /tmp/tracing"""
    before = traffic(fabric, 0, "sent"), traffic(fabric, 1, "received")
    trace = litmus(fabric, "completion-then-store", ["sh", "-ec", script, "sh"])[0]
    after = traffic(fabric, 0, "sent"), traffic(fabric, 1, "received")
    assert after == tuple(count + ROUNDS * DATA_BYTES for count in before)
    assert len(re.findall(f"fam_transfer_submit: .* op=2 .* length={DATA_BYTES} ", trace)) == ROUNDS
    assert len(re.findall("fam_transfer_complete: .* status=0 ", trace)) == ROUNDS


def test_libfam_uses_ioctls_where_io_uring_is_forbidden(fabric):
    setting = "/proc/sys/kernel/io_uring_disabled"
    fabric.run(0, f"echo 2 > {setting}")
    try:
        chosen = "--gtest_filter=Order.*:Refusals.*:Lifetime.*"
        output = fabric.output(0, [ENGINE_TEST, chosen], env={"FAM_TEST_ATTACHMENT": "driver"})
    finally:
        fabric.run(0, f"echo 0 > {setting}")
    assert int(re.search(r"PASSED  \] (\d+) tests", output)[1]) > 20


def test_transfers_work_behind_an_iommu(start_fabric):
    fabric = start_fabric("--nodes", 2, "--hbm", "64M", *IOMMU)
    assert fabric.output(0, "cat /sys/class/fam/fam0/device/iommu_group/type") == "DMA"
    fabric.host("famctl inject degrade 1 --bandwidth 16M")  # as in tests/kselftest/topology.toml
    for name in ("queue", "shares", "uring"):
        assert re.search(r"Totals: pass:[1-9]\d* fail:0 ", fabric.output(0, [KSELFTESTS / name]))
    fabric.host("famctl inject restore 1")
    assert litmus(fabric, "signal") == [f"0 of {ROUNDS}\n"] * 2
    assert "DMAR: [DMA" not in fabric.output(0, "dmesg")


def test_the_link_model_paces_a_guests_transfers(start_fabric, tmp_path):
    rate = 32 * MIB
    config = tmp_path / "slow.toml"
    config.write_text(f"paced = true\n[link]\nbandwidth = {rate}\n[[node]]\n[[node]]\n")
    fabric = start_fabric("--config", config)
    trace = tmp_path / "trace.json"
    assert litmus(fabric, "signal", ["env", f"FAM_TRACE={trace}"]) == [f"0 of {ROUNDS}\n"] * 2
    # A busy host can only add to it.
    assert traffic(fabric, 0, "latency_ns") >= ROUNDS * DATA_BYTES / rate * 1e9
    assert json.dumps(json.loads(trace.read_text())).count(f'"bytes": {DATA_BYTES}') == ROUNDS


def test_the_module_withstands_a_short_pass_of_its_fuzzer(fabric):
    output = fabric.output(0, [BUILD / "tests/ioctl-fuzzer", 4, 1])
    calls, accepted, transfers = map(int, re.findall(r"\d+", output))
    assert calls > accepted > 0
    assert transfers > 0
