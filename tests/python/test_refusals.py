# SPDX-License-Identifier: MIT
"""Bad input gives an exception that names the numbers, and leaves the model's state intact."""

import errno
import re
import sys
import threading
from pathlib import Path

import libfam.torch
import pytest
import torch
from harness import environment, run
from training import (
    BUDGET,
    batch,
    compare,
    mlp,
    offload,
    seeded,
    state_of,
    step,
    steps,
)

from libfam import Tier


def assert_intact(model, optimizer, count):
    """That they are as after `count` plain steps, and train on as those would."""
    plain = seeded()
    steps(*plain, count)
    for pair in (plain, (model, optimizer)):
        torch.manual_seed(1)
        steps(*pair, 2)
    assert state_of(model, optimizer) == state_of(*plain)


@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        ({"hbm": "plenty"}, errno.EINVAL, "hbm: 'plenty' is not a size"),
        ({"hbm": ""}, errno.EINVAL, "hbm: '' is not a size"),
        ({"hbm": 0}, errno.EINVAL, "hbm: the size '0' is zero"),
        ({"hbm": -5}, errno.EINVAL, "hbm: '-5' is not a size"),
        ({"hbm": 10**30}, errno.EINVAL, "too large"),
        ({"hbm": 100, "slab": None}, errno.EINVAL, "100 B.*4 KiB"),
        ({"hbm": "1M", "slab": "2M"}, errno.EINVAL, "1 MiB.*2 MiB"),
        ({"hbm": "1T"}, errno.ENOSPC, "1 TiB"),
        ({"policy": "best"}, errno.EINVAL, "'best' is no policy; choose from 'planned'"),
        ({"update": "later"}, errno.EINVAL, "update: 'later' is unknown; choose 'step' or"),
        ({"lower": [Tier("tape", "1G")]}, errno.EINVAL, "'tape' is no kind of tier"),
        ({"lower": [Tier("ddr", "1X")]}, errno.EINVAL, "a tier's budget: '1X'"),
        ({"lower": [Tier("peer-hbm", "8M", node=7)]}, errno.ENXIO, "7"),
        ({"lower": [Tier("file", "8M", directory="/absent")]}, errno.ENOENT, "/absent"),
        ({"lower": [Tier("ddr", "64K")]}, errno.ENOSPC, r"cannot offload '.*' \(36 KiB\).*64 KiB"),
    ],
)
def test_a_bad_setting(options, code, text):
    model, optimizer = seeded()
    steps(model, optimizer, 2)
    with pytest.raises(libfam.Error, match=text) as caught, offload(model, optimizer, **options):
        pytest.fail("the block was entered")
    assert caught.value.errno == code
    with offload(model, optimizer):
        pass
    assert_intact(model, optimizer, 2)


def test_arguments_of_the_wrong_type():
    model, optimizer = seeded()
    for arguments, options, text in [
        ((model, optimizer, 0.5), {}, "a float is not a size"),
        ((model, optimizer, None), {}, "a NoneType is not a size"),
        ((model, optimizer, True), {}, "a bool is not a size"),
        ((optimizer, model), {}, "the model is a Adam"),
        ((model, "1G"), {}, "give an Optimizer"),
        ((model, optimizer), {"lower": ["ddr"]}, "libfam.Tier"),
    ]:
        with pytest.raises(TypeError, match=text):
            libfam.torch.offload(*arguments, **options)


def test_nested_and_concurrent_blocks():
    other = mlp(1)
    refusals = []

    def enter(inner):
        with pytest.raises(libfam.Error) as caught, offload(inner, None):
            pass
        refusals.append((caught.value.errno, caught.value.strerror.split(" in an offload")[0]))

    model, optimizer = seeded()
    with offload(model, optimizer) as tiers:
        step(model, optimizer)
        enter(model)
        enter(other)
        for part in (model, model[3]):
            thread = threading.Thread(target=enter, args=(part,))
            thread.start()
            thread.join()
        with pytest.raises(libfam.Error, match="entered before"), tiers:
            pass
        step(model, optimizer)
    subjects = ("the model is", "this thread is", "the model is", "'0.weight' is")
    assert refusals == [(errno.EBUSY, subject) for subject in subjects]
    assert tiers.stats().steps == 2
    assert_intact(model, optimizer, 2)


def test_training_in_another_thread_is_right_and_warned_of(strict):
    def train(model, optimizer):
        thread = threading.Thread(target=steps, args=(model, optimizer))
        thread.start()
        thread.join()

    compare(train, lambda: mlp(20), warns="another thread", strict=strict)


def test_an_operator_above_the_budget_is_counted_and_warned_of_once():
    def train(model, optimizer):
        return [step(model, optimizer, batch(1024)) for _ in range(4)]

    stats = compare(train, warns="did not fit in the 512 KiB of HBM")
    assert stats.excess_operators > 4
    assert stats.excess_bytes > 0
    assert stats.largest_operator_bytes > BUDGET


@pytest.mark.parametrize("rows", [1024, 4096], ids=["its operands", "one tensor"])
def test_an_operator_above_the_budget_raises_in_strict_mode(rows):
    model, optimizer = seeded()
    with offload(model, optimizer, strict=True) as tiers:
        steps(model, optimizer, 2)
        random_state = torch.get_rng_state()
        with pytest.raises(torch.OutOfMemoryError, match="512 KiB"):
            step(model, optimizer, batch(rows))
        torch.set_rng_state(random_state)
        step(model, optimizer)
        touches = tiers.stats().touches
        moments = [each["exp_avg"] for each in optimizer.state.values()]
        assert all(tensor.tolist() for tensor in (*model.parameters(), *moments))
        assert tiers.stats().touches > touches, "it is strict again"
    assert tiers.stats().peak_hbm_bytes <= BUDGET
    assert_intact(model, optimizer, 3)


def test_the_budget_holds_after_an_update_that_raised():
    model, optimizer = seeded()
    with offload(model, optimizer, strict=True):
        steps(model, optimizer, 2)
        with pytest.raises(ZeroDivisionError):
            optimizer.step(lambda: 1 / 0)
        with pytest.raises(torch.OutOfMemoryError, match="512 KiB"):
            torch.ones(BUDGET, device=batch().device)
    assert_intact(model, optimizer, 2)


def test_a_failure_that_nothing_has_raised_yet_is_raised_on_leaving():
    def fused(model):
        return torch.optim.Adam(model.parameters(), fused=True)

    def wide():  # its one weight fits with its gradient, but not with Adam's state too
        return torch.nn.Linear(96, 400, bias=False)

    model, optimizer = seeded(wide, fused)
    with pytest.raises(torch.OutOfMemoryError, match="512 KiB"):  # noqa: SIM117
        with offload(model, optimizer, strict=True):
            step(model, optimizer)
    plain = seeded(wide, fused)
    step(*plain)
    assert state_of(model, optimizer) == state_of(*plain)


def train_until_full(lower):
    """Returns the message. Every update was made whole, or not at all."""
    model, optimizer = seeded()
    done, kept = 0, []
    with pytest.raises(torch.OutOfMemoryError) as caught, offload(model, optimizer, lower=lower):
        for _ in range(100):
            kept.append(model(torch.ones_like(next(model.parameters())[:32])))
            step(model, optimizer)
            done += 1
    assert_intact(model, optimizer, done)
    return done, str(caught.value)


@pytest.mark.parametrize(
    ("size", "steps_done"), [("128 KiB", range(1)), ("448 KiB", [1]), ("2 MiB", range(2, 99))]
)
def test_lower_tiers_that_are_full(size, steps_done):
    # The second fills up halfway through the update that makes Adam's state.
    done, message = train_until_full([Tier("ddr", size)])
    assert done in steps_done
    assert size in message


FULL_DISK = """
import sys, libfam, test_refusals
print(*test_refusals.train_until_full([libfam.Tier("file", "1G", directory=sys.argv[1])]))
"""


def test_a_file_tier_on_a_full_disk(tmp_path):
    mounted = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mounted += ['mount -t tmpfs -o size=2m none "$0" && exec "$@"', tmp_path]
    if run([*mounted, "true"], check=False).returncode != 0:
        pytest.skip("a small disk needs a user namespace")
    tests = Path(__file__).parent
    variables = environment(PYTHONPATH=f"{tests}:{tests.parent}/system", OMP_NUM_THREADS=1)
    output = run([*mounted, sys.executable, "-Bc", FULL_DISK, tmp_path], env=variables).stdout
    assert re.match(r"[1-9]\d* libfam: .*\d+ [KM]iB", output)
    assert str(tmp_path) in output


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for compiler, text in (("/absent/c++", "install g"), ("false", "use g")):
        monkeypatch.setenv("CXX", compiler)
        with pytest.raises(libfam.Error, match=f"cannot compile .*{text}"):
            libfam.torch._build.build(libfam.torch._offload.cpu_shim.LIBRARY)
    assert list(tmp_path.glob("fam/torch-shim/*")) == []
