# SPDX-License-Identifier: MIT
"""Foreach and fused calls run in slices that fit the budget, and give the same bits."""

import itertools
import random
import sys
import threading

import pytest
import torch
import training
from libfam.torch._offload import slices
from optimizers import FUSED, LIST_WISE, each, maker, scaler_for
from torch.nn.utils import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from training import BUDGET, WIDTH, bits, compare, loss_of, mlp, offload, seeded, step, steps

WEIGHT = WIDTH * WIDTH * 4


class ListCalls(TorchDispatchMode):
    """Records the name and the bytes of each operator on lists: what a GPU would need at once."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if "_foreach_" in func.name() or "_fused_" in func.name():
            tensors = {id(t): t for t in tree_leaves((args, result)) if isinstance(t, torch.Tensor)}
            self.calls.append((func.name(), sum(tensor.nbytes for tensor in tensors.values())))
        return result


def list_calls(action):
    with ListCalls() as mode:
        action()
    return mode.calls


def largest(calls):
    return max(size for _, size in calls)


def deep():
    return mlp(16)  # its gradients alone are above the budget


@pytest.mark.parametrize("make_optimizer", LIST_WISE)
def test_every_optimizer_gives_the_same_bits(make_optimizer):
    stats = compare(make_optimizer=make_optimizer, strict=True)
    assert (stats.steps, stats.excess_operators) == (6, 0)
    assert stats.departures <= 1, "only the first step, which makes the state, differs"


@pytest.mark.parametrize("make_optimizer", LIST_WISE)
def test_no_call_needs_more_than_a_slice_and_steps_are_cut_alike(make_optimizer):
    model, optimizer = seeded(deep, make_optimizer)
    steps(model, optimizer, 1)
    assert largest(list_calls(optimizer.step)) > 2 * BUDGET
    with offload(model, optimizer, 2 * BUDGET):
        first, second = list_calls(optimizer.step), list_calls(optimizer.step)
    assert largest(first) <= 2 * BUDGET // 4
    assert first == second


def test_all_passes_run_on_one_slice_before_the_next():
    model, optimizer = seeded(make_optimizer=maker("AdamW", foreach=True))
    step(model, optimizer)
    whole = [name for name, _ in list_calls(optimizer.step)]
    with offload(model, optimizer):
        sliced = [name for name, _ in list_calls(optimizer.step)]
    assert sliced == whole * (len(sliced) // len(whole))
    assert len(sliced) >= 8 * len(whole)


def test_a_budget_that_holds_everything_cuts_nothing():
    model, optimizer = seeded(make_optimizer=maker("AdamW", foreach=True))
    step(model, optimizer)
    whole = list_calls(optimizer.step)
    with offload(model, optimizer, "16MiB"):
        assert list_calls(optimizer.step) == whole


def test_the_smallest_budget_holds_little_more_than_one_parameters_state():
    def train(model, optimizer):
        return [step(model, optimizer, training.batch(2)) for _ in range(16)]

    compare(train, make_optimizer=maker("AdamW", fused=True), hbm=5 * WEIGHT, strict=True)


@pytest.mark.parametrize("make_optimizer", each(["Adafactor", "AdamW", "SGD"], foreach=True))
def test_mixed_types_and_parameters_that_join_late(make_optimizer):
    def mixed():
        model = mlp()
        model.register_parameter("wide", torch.nn.Parameter(torch.randn(WIDTH).double()))
        model.register_parameter("narrow", torch.nn.Parameter(torch.randn(WIDTH).bfloat16()))
        return model

    def train(model, optimizer):
        for number in range(5):
            model[3].requires_grad_(number >= 2)
            optimizer.zero_grad()
            (loss_of(model) + (model.wide * model.narrow).sum() * 1e-9).backward()
            optimizer.step()

    compare(train, mixed, make_optimizer)


@pytest.mark.parametrize("name", ["Adagrad", "SGD"])
def test_a_sparse_gradient_among_dense_ones(name):
    def model():
        return torch.nn.Sequential(torch.nn.Embedding(50, WIDTH, sparse=True), mlp(12))

    def train(model, optimizer):
        return [step(model, optimizer, torch.randint(50, (32,))) for _ in range(4)]

    kind = getattr(torch.optim, name)
    compare(train, model, lambda model: kind(model.parameters(), lr=0.01, foreach=True))


def clip_apart(parameters):
    norm = get_total_norm([parameter.grad for parameter in parameters], 1, foreach=True)
    clip_grads_with_norm_(parameters, 1e-2, norm, foreach=True)
    return norm


USES = {
    "norm": lambda model, _: clip_grad_norm_(model.parameters(), 1e-3, foreach=True),
    "value": lambda model, _: clip_grad_value_(model.parameters(), 1e-5, foreach=True),
    "apart": lambda model, _: clip_apart(list(model.parameters())),
    "zero": lambda _, optimizer: optimizer.zero_grad(set_to_none=False),
}


@pytest.mark.parametrize("use", USES)
def test_uses_of_all_gradients(use):
    sizes = []

    def train(model, optimizer):
        results = []
        for _ in range(4):
            loss_of(model).backward()
            calls = list_calls(lambda: results.append(USES[use](model, optimizer)))
            optimizer.step()
        sizes.append(largest(calls))
        return results

    compare(train, deep, maker("Adam", foreach=True), strict=True)
    assert sizes[0] > BUDGET and sizes[1] <= BUDGET // 4


@pytest.mark.parametrize("unscale", [False, True], ids=["by step", "unscaled first"])
@pytest.mark.parametrize("make_optimizer", each(FUSED, fused=True) + each(["Adam"], foreach=True))
def test_a_scaler_skips_the_whole_step_for_an_overflow_in_the_last_slice(make_optimizer, unscale):
    def train(model, optimizer):
        scaler, changed = scaler_for(model), []
        for number in range(4):
            before = bits(model.state_dict())
            optimizer.zero_grad()
            scaler.scale(loss_of(model)).backward()
            if number == 2:
                model[-1][0].bias.grad[0] = torch.inf
            if unscale:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
            changed.append(bits(model.state_dict()) != before)
        assert changed == [True, True, False, True]
        return scaler.state_dict()

    compare(train, deep, make_optimizer, strict=True)


def test_hooks_a_scheduler_a_closure_and_the_profiler_see_one_step_of_a_subclass():
    class Subclass(torch.optim.AdamW):
        pass

    def train(model, optimizer):
        seen = []
        optimizer.register_step_pre_hook(lambda *_: seen.append("before"))
        optimizer.register_step_post_hook(lambda *_: seen.append("after"))
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)

        def closure():
            seen.append("closure")
            loss_of(model).backward()

        with torch.autograd.profiler.profile() as profile:
            for _ in range(2):
                optimizer.step(closure)
                schedule.step()
        assert seen == ["before", "closure", "after"] * 2
        assert sum("Optimizer.step#" in event.name for event in profile.function_events) == 2

    compare(train, make_optimizer=lambda model: Subclass(model.parameters(), fused=True))


class Foreign(torch.optim.Optimizer):
    """As other libraries have them, with each form of argument that the operators take."""

    def __init__(self, model):
        super().__init__(model.parameters(), {})

    @torch.no_grad()
    def step(self):
        parameters = self.param_groups[0]["params"]
        gradients = tuple(parameter.grad for parameter in parameters)
        rates = [-0.01 / number for number in range(1, len(parameters) + 1)]
        signs = torch._foreach_sign(gradients)
        assert torch._foreach_mul_(signs, rates) is signs
        torch._foreach_add_(parameters, other=signs, alpha=0.5)
        factors = torch.tensor(rates, device="cpu")
        torch._foreach_addcmul_(parameters, gradients, torch._foreach_pow(2.0, signs), factors)
        return type(signs)


def test_another_librarys_optimizer_is_sliced_call_by_call():
    sizes = []

    def train(model, optimizer):
        steps(model, optimizer, 3)
        sizes.append(largest(list_calls(optimizer.step)))
        return optimizer.step()

    compare(train, deep, Foreign)
    assert sizes[0] > BUDGET and sizes[1] <= BUDGET // 4


def test_lists_of_unequal_length_are_refused_before_any_change():
    model, optimizer = seeded()
    before = bits(model.state_dict())
    with offload(model, optimizer), torch.no_grad(), pytest.raises(RuntimeError, match="same"):
        torch._foreach_add_(list(model.parameters()), list(model.parameters())[:-1])
    assert bits(model.state_dict()) == before


def test_other_threads_and_the_time_after_a_block_are_as_before():
    def calls():
        adam = sys.modules["torch.optim.adam"]
        return torch._foreach_add_, torch._fused_adam_, adam._fused_adam, adam._multi_tensor_adam

    with torch.device("cpu"):
        other = seeded(make_optimizer=maker("Adam", foreach=True))
        step(*other)
    before, whole, found = calls(), list_calls(other[1].step), []
    with offload(*seeded()):
        thread = threading.Thread(target=lambda: found.extend(list_calls(other[1].step)))
        thread.start()
        thread.join()
    assert found == whole
    assert calls() == before


def test_a_compiled_function_has_the_operator_in_its_graph():
    def double(tensors):
        return torch._foreach_mul(tensors, 2)

    with offload(*seeded()):
        compiled = torch.compile(double, backend="eager", fullgraph=True)
        assert compiled([torch.ones(2)])[0].tolist() == [2, 2]
    assert compiled([torch.ones(1), torch.ones(1)])[1].tolist() == [2]


def test_cuts_cover_the_list_in_order_and_are_as_long_as_the_limit_allows():
    generator = random.Random(1)
    for _ in range(500):
        limit = generator.randrange(1, 100)
        sizes = [generator.randrange(60) for _ in range(generator.randrange(1, 30))]
        runs = [sizes[part] for part in slices.cut(sizes, limit)]
        assert list(itertools.chain(*runs)) == sizes
        assert all(run and (len(run) == 1 or sum(run) <= limit) for run in runs)
        assert all(sum(run) + following[0] > limit for run, following in itertools.pairwise(runs))


def test_which_tensors_allow_a_devices_foreach_kernel():
    plain = torch.empty(2, 3, 4, 5, device="meta")
    last = plain.contiguous(memory_format=torch.channels_last)
    assert slices.is_regular([plain, plain, None, plain.sum()])
    assert slices.is_regular([last, last])
    assert not slices.is_regular([last, plain])
    assert not slices.is_regular([plain[..., ::2], plain[..., ::2]])
    assert slices.is_uniform([plain, last])
    assert not slices.is_uniform([plain, plain.half()])
