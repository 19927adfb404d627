# SPDX-License-Identifier: MIT
"""Whatever would make update="backward" wrong raises by name, before the update if it can."""

import contextlib
import errno

import pytest
import torch
from optimizers import maker, scaler_for
from ranks import on_ranks
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.checkpoint import checkpoint
from training import batch, bits, loss_of, mlp, offload, seeded, state_of, step, steps

import libfam


@contextlib.contextmanager
def refused(text, model, optimizer):
    with pytest.raises(libfam.Error, match=text) as caught:  # noqa: SIM117
        with offload(model, optimizer, update="backward"):
            yield
    assert caught.value.errno == errno.ENOTSUP
    assert caught.value.strerror.endswith('use update="step"')


@contextlib.contextmanager
def unchanged(model):
    before = bits(model.state_dict())
    yield
    assert bits(model.state_dict()) == before


class Sharp(torch.optim.SGD):
    def step(self):
        clip_grad_norm_(self.param_groups[0]["params"], 1)
        super().step()


def with_gradients(model):
    loss_of(model).backward()
    return torch.optim.SGD(model.parameters())


def with_a_pre_hook(model):
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.register_step_pre_hook(print)
    return optimizer


def of_two_types(model):
    model[0].double()
    return torch.optim.Adafactor(model.parameters())


ON_ENTERING = {
    "must know the optimizer": lambda _: None,
    "LBFGS is not known": lambda model: torch.optim.LBFGS(model.parameters()),
    "Sharp is not known": lambda model: Sharp(model.parameters()),
    "differentiable": maker("Adam", differentiable=True),
    "in the optimizers twice": lambda model: [maker(name)(model) for name in ("Adam", "SGD")],
    "'0.0.weight' has a gradient already": with_gradients,
    "pre-hook 'print'": with_a_pre_hook,
    "one eps for torch.float32 and torch.float64": of_two_types,
}


@pytest.mark.parametrize("text", ON_ENTERING)
def test_on_entering(text):
    model, optimizer = seeded(make_optimizer=ON_ENTERING[text])
    block = offload(model, optimizer, update="backward")
    with unchanged(model), pytest.raises(libfam.Error, match=text), block:
        pytest.fail("the block was entered")
    with offload(model, optimizer):
        pass


def after_a_global_pre_hook(model, _):
    with register_optimizer_step_pre_hook(lambda *_: None):
        loss_of(model).backward()


def after_a_gradient_by_hand(model, _):
    model[0][0].bias.grad = torch.ones_like(model[0][0].bias)
    loss_of(model).backward()


BEFORE_ANY_UPDATE = {
    "GradScaler": lambda model, _: scaler_for(model).scale(loss_of(model)),
    "retain_graph": lambda model, _: loss_of(model).backward(retain_graph=True),
    "create_graph": lambda model, _: loss_of(model).backward(create_graph=True),
    "closure": lambda model, optimizer: optimizer.step(lambda: loss_of(model).backward()),
    "pre-hook": after_a_global_pre_hook,
    "'0.0.bias' has a gradient already": after_a_gradient_by_hand,
}


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("text", BEFORE_ANY_UPDATE)
def test_before_any_update(text):
    model, optimizer = seeded()
    with unchanged(model), refused(text, model, optimizer):
        BEFORE_ANY_UPDATE[text](model, optimizer)
    assert not optimizer.state
    optimizer.zero_grad()  # with create_graph, a gradient keeps its parameter alive


def first_gradient(model):
    return model[0][0].weight.grad


def schedule(_, optimizer):
    optimizer.param_groups[0]["lr"] *= 0.5


BETWEEN = {
    "norm": ("clipping", lambda model, _: clip_grad_norm_(model.parameters(), 1)),
    "foreach": ("clipping", lambda m, _: clip_grad_norm_(m.parameters(), 1, foreach=True)),
    "value": ("clipping", lambda model, _: clip_grad_value_(model.parameters(), 1)),
    "log": ("'0.0.weight' was applied.*this norm", lambda model, _: first_gradient(model).norm()),
    "data": ("was applied", lambda model, _: first_gradient(model).data.mul_(2)),
    "pointer": ("this data_ptr", lambda model, _: first_gradient(model).data_ptr()),
    "accumulation": ("second backward", lambda model, _: loss_of(model).backward()),
    "rate": ("scheduler or the program changed 'lr'", schedule),
    "cleared": ("replaced or cleared", lambda model, _: model.zero_grad()),
    "written": ("'1.0.bias' was written", lambda model, _: model[1][0].bias.detach().mul_(0.9)),
    "saved": (r"state_dict\(\) between", lambda _, optimizer: optimizer.state_dict()),
    "hook": ("pre-hook", lambda _, optimizer: optimizer.register_step_pre_hook(print)),
}


@pytest.mark.parametrize("case", BETWEEN)
def test_between_backward_and_step(case):
    text, action = BETWEEN[case]
    model, optimizer = seeded()
    with refused(text, model, optimizer):
        loss_of(model).backward()
        action(model, optimizer)
        optimizer.step()
        pytest.fail("the step ended")


def test_a_rate_in_a_tensor_that_a_scheduler_fills():
    model, optimizer = seeded(mlp, lambda m: torch.optim.SGD(m.parameters(), torch.tensor(0.1)))
    with refused("changed 'lr'", model, optimizer):
        loss_of(model).backward()
        optimizer.param_groups[0]["lr"].fill_(0.2)
        optimizer.step()


@pytest.mark.parametrize("second", [slice(0, 4), slice(4, 8)], ids=["the same", "other layers"])
def test_a_second_backward_changes_nothing(second):
    model, optimizer = seeded()
    with refused("a second backward before step", model, optimizer):
        losses = loss_of(model[:4]), model[second][0][0].bias.sum()
        losses[0].backward()
        with unchanged(model), pytest.raises(libfam.Error) as caught:
            losses[1].backward()
        raise caught.value


AFTER_A_STEP = {
    r"call zero_grad\(\) after each": lambda model, _: loss_of(model).backward(),
    "or used again": lambda _, optimizer: optimizer.step(),
    "set_to_none=False": lambda _, optimizer: optimizer.zero_grad(set_to_none=False),
    "this norm": lambda model, _: first_gradient(model).norm(),
}


@pytest.mark.parametrize("text", AFTER_A_STEP)
def test_gradients_that_a_step_has_left(text):
    plain = seeded()
    step(*plain)
    plain[1].zero_grad()
    model, optimizer = seeded()
    with refused(text, model, optimizer):
        step(model, optimizer)
        assert repr(first_gradient(model)) == "<the freed gradient of '0.0.weight'>"
        AFTER_A_STEP[text](model, optimizer)
    assert state_of(model, optimizer) == state_of(*plain)


def test_an_earlier_post_hook_that_reads_gradients():
    model, optimizer = seeded()
    optimizer.register_step_post_hook(lambda *_: clip_grad_norm_(model.parameters(), 1))
    with refused("was applied and freed", model, optimizer):
        step(model, optimizer)


def test_a_backward_that_no_step_follows_and_plain_training_afterwards():
    plain = seeded()
    steps(*plain, 3)
    model, optimizer = seeded()
    with refused(r"no step\(\) followed", model, optimizer):
        loss_of(model).backward()
    steps(model, optimizer, 2)
    assert state_of(model, optimizer) == state_of(*plain)


def test_a_step_after_a_backward_that_raised():
    model, optimizer = seeded()
    with refused("backward raised after it had updated 14 parameters", model, optimizer):
        hidden = model[0](batch())
        hidden.register_hook(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError, match="had updated 14 parameters"):
            loss_of(model[1:], hidden).backward()
        optimizer.step()


class Stashing(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weights):
        context.weight = weights[0]
        return x @ weights[0]

    @staticmethod
    def backward(context, gradient):
        return gradient @ context.weight.T, None


def recomputed(x, weight):
    return checkpoint(lambda x: (x @ weight.detach()).tanh(), x, use_reentrant=False)


@pytest.mark.parametrize("use", [torch.Tensor.detach, lambda w: w.data, lambda w: w.data.t()])
def test_a_saved_alias_is_found_before_its_parameter_changes(use):
    model, optimizer = seeded(make_optimizer=maker("Adam", fused=True))
    text = "'1.0.weight' is still needed.*MmBackward0"
    with unchanged(model[0]), refused(text, model, optimizer):
        weight = model[1][0].weight
        before = bits(weight)
        loss_of(model[1:], model[0](batch()) @ use(weight)).backward()
    assert bits(weight) == before


@pytest.mark.parametrize("use", [recomputed, lambda x, weight: Stashing.apply(x, [weight])])
def test_python_code_that_reads_an_updated_parameter_in_backward(use):
    model, optimizer = seeded()
    with unchanged(model[0]), refused("'1.0.weight' is still needed", model, optimizer):
        loss_of(model[1:], use(model[0](batch()), model[1][0].weight)).backward()


@pytest.mark.parametrize("outside", [False, True], ids=["two checkpoints", "one and the rest"])
def test_a_parameter_that_a_reentrant_checkpoint_shares(outside):
    model, optimizer = seeded()
    with unchanged(model), refused(r"'1\.0\.\w+' gets two gradients", model, optimizer):
        x = checkpoint(model[1], model[0](batch()), use_reentrant=True)
        x = model[1](x) if outside else checkpoint(model[1], x, use_reentrant=True)
        loss_of(model[2:], x).backward()


def test_two_gradients_from_a_nested_backward_of_the_programs_own():
    model, optimizer = seeded()
    with refused("'7.0.bias' gets two gradients", model, optimizer):
        penalty, hidden = model[7][0].bias.sum(), model[0](batch())
        hidden.register_hook(lambda _: penalty.backward())
        loss_of(model[1:], hidden).backward()


def test_two_parameters_in_the_same_memory():
    model, optimizer = seeded()
    model[1][0].bias.data = model[2][0].bias.data
    with refused("cannot share memory", model, optimizer):
        step(model, optimizer)


def test_a_foreach_group_with_a_sparse_gradient():
    model = nn.Sequential(nn.Embedding(8, 8, sparse=True), nn.Linear(8, 8))
    with refused(
        "'0.weight' is sparse", model, torch.optim.Adagrad(model.parameters(), foreach=True)
    ):
        model(torch.arange(8)).sum().backward()


def test_data_parallel_wrappers():
    def body(_):
        torch.set_default_device("cpu")
        model, optimizer = seeded()
        replica = nn.parallel.DistributedDataParallel(model)
        with unchanged(model), refused("DistributedDataParallel", model, optimizer):
            step(replica, optimizer)
        sharded = fully_shard(mlp(), mesh=init_device_mesh("cpu", (1,)))
        for name, wrapped in (("DistributedDataParallel", replica), ("FSDP", sharded)):
            with pytest.raises(libfam.Error, match=f"{name}.* is not supported"):
                offload(wrapped, maker("SGD")(wrapped), update="backward").__enter__()

    on_ranks(1, body, backend="gloo")
