# SPDX-License-Identifier: MIT
"""The "fam" backend of torch.distributed."""

import atexit
import errno
import math
import os
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NamedTuple, NoReturn, Protocol

import torch.distributed as dist
from torch import Tensor, device, strided
from torch._C._distributed_c10d import Store

from .. import _calls, _core
from .._calls import CommRequest, checked_counts, checked_number, require, require_count
from .._errors import error
from . import _rendezvous
from ._elements import (
    REDUCTIONS,
    TYPES,
    blocks,
    elements_of,
    joined,
    number_of,
    room_for,
    single,
    spread,
)
from ._offload.cpu_shim import observers
from ._offload.holds import Hold
from ._work import Completer, Work

Tensors = Sequence[Tensor]

_FINISHED = Work(_calls.FINISHED, (), None)
_groups: "weakref.WeakSet[Group]" = weakref.WeakSet()


class Options(Protocol):
    """Each call's options have those of these that it needs."""

    asyncOp: bool
    reduceOp: dist.ReduceOp
    rootRank: int
    timeout: timedelta


class _Part(NamedTuple):
    """One call of the communicator. Either list of tensors may be empty."""

    inputs: Tensors
    outputs: Tensors
    counts: Sequence[int] = ()  # of an uneven all-to-all: what it sends, and then receives


def _is_plain(tensor: Tensor) -> bool:
    """Whether its address can be used as it is. In an offload block it needs a Hold."""
    return (
        not observers
        and tensor.is_cpu
        and tensor.layout is strided
        and tensor.is_contiguous()
        and not tensor.is_neg()
    )


# The methods are those that PyTorch calls, with the arguments that it gives.
# mypy: disable-error-code="override,assignment"
class Group(dist.ProcessGroup):
    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._rank, self._size = rank, size
        self._name = self._description = ""
        joint = _rendezvous.join(store, rank, size, _rendezvous.seconds_of(timeout))
        self._core = joint[0]
        self._call = joint[0].call
        self._uncopied: list[CommRequest] = []  # collectives whose results still have to be spread
        self._requests = _calls.Requests(joint[0])
        self._fabric = joint[1]
        # A message may wait long for its peer, and must not hold up the futures of collectives.
        self._completers = {False: Completer(), True: Completer()}
        self._process = os.getpid()
        _groups.add(self)

    @property
    def failed_rank(self) -> int | None:
        """The cause of the group's failure, counted within the group."""
        return self._core.failed_rank

    @property
    def _device_types(self) -> list[device]:
        return [device("cpu")]

    def getBackendName(self) -> str:
        return "fam"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def shutdown(self) -> None:
        if self._requests.close() and os.getpid() == self._process:
            for completer in self._completers.values():
                completer.close()
        self._fabric = None

    abort = shutdown

    def barrier(self, opts: Options | None = None) -> Work:
        settle = self._take_uncopied()
        if opts is None or opts.asyncOp:
            started = self._call(True, _calls.BARRIER, 0, 0, 0, 0, 0, 0, 0, ())
            assert started is not None
            request = self._requests.add(CommRequest([started], then=settle))
            self._note_uncopied(request)
            return Work(request, (), self._completers[False])
        if opts.timeout > timedelta():
            self._core.barrier(_rendezvous.seconds_of(opts.timeout))
        else:
            self._call(False, _calls.BARRIER, 0, 0, 0, 0, 0, 0, 0, ())
        settle()
        return _FINISHED

    def broadcast(self, tensors: Tensors, opts: Options) -> Work:
        sends = opts.rootRank == self._rank
        part = _Part(single(tensors), ()) if sends else _Part((), single(tensors))
        return self._run(_calls.BROADCAST, [part], opts, peer=opts.rootRank, results=tensors)

    def reduce(self, tensors: Tensors, opts: Options) -> Work:
        part = _Part(single(tensors), tensors if opts.rootRank == self._rank else ())
        return self._run(_calls.REDUCE, [part], opts, opts.reduceOp, peer=opts.rootRank)

    def allreduce(self, tensors: Tensors, opts: Options | None = None) -> Work:
        if opts is None:
            return self.allreduce(tensors, dist.AllreduceOptions())  # type: ignore[arg-type]
        # The commonest calls, here and below, take a short cut.
        is_simple = not opts.asyncOp and not self._uncopied and len(tensors) == 1
        if is_simple and _is_plain(tensor := tensors[0]):
            kind, op = TYPES.get(tensor.dtype), REDUCTIONS.get(number_of(opts.reduceOp))
            if kind is not None and op is not None:
                at = tensor.data_ptr()
                self._call(False, _calls.ALLREDUCE, kind, op, 0, tensor.numel(), at, at, 0, ())
                return _FINISHED
        return self._run(_calls.ALLREDUCE, [_Part(single(tensors), tensors)], opts, opts.reduceOp)

    def allreduce_coalesced(self, tensors: Tensors, opts: Options) -> Work:
        parts = [_Part([tensor], [tensor]) for tensor in tensors]
        return self._run(_calls.ALLREDUCE, parts, opts, opts.reduceOp)

    def allgather(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options | None = None
    ) -> Work:
        require_count("the list of outputs", len(outputs), 1)
        part = _Part(single(inputs), blocks(outputs[0], self._size))
        return self._run(_calls.ALLGATHER, [part], opts)

    def allgather_coalesced(
        self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options | None = None
    ) -> Work:
        columns = zip(inputs, *outputs, strict=True)
        parts = [_Part([own], blocks(others, self._size)) for own, *others in columns]
        return self._run(_calls.ALLGATHER, parts, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Options | None = None) -> Work:
        if self._ran_plainly(_calls.ALLGATHER, output, input, 1, opts):
            return _FINISHED
        return self._run(_calls.ALLGATHER, [_Part([input], [output])], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Options) -> Work:
        parts = [_Part([one], [other]) for one, other in zip(inputs, outputs, strict=True)]
        return self._run(_calls.ALLGATHER, parts, opts)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Options) -> Work:
        require_count("the list of inputs", len(inputs), 1)
        part = _Part(blocks(inputs[0], self._size), single(outputs))
        return self._run(_calls.REDUCE_SCATTER, [part], opts, opts.reduceOp)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Options) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Options
    ) -> Work:
        parts = [_Part([one], [other]) for one, other in zip(inputs, outputs, strict=True)]
        return self._run(_calls.REDUCE_SCATTER, parts, opts, opts.reduceOp)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_rows: Sequence[int],
        input_rows: Sequence[int],
        opts: Options | None = None,
    ) -> Work:
        counts: list[int] = []
        if output_rows or input_rows:
            counts += self._counts_of(input, input_rows, "the input's split sizes")
            counts += self._counts_of(output, output_rows, "the output's split sizes")
        elif input.dim() == 0 or input.size(0) % self._size != 0:
            raise error(errno.EINVAL, "the rows do not divide among the ranks; give split sizes")
        elif self._ran_plainly(_calls.ALL_TO_ALL, output, input, self._size, opts):
            return _FINISHED
        return self._run(_calls.ALL_TO_ALL, [_Part([input], [output], counts)], opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options | None = None) -> Work:
        require_count("the list of inputs", len(inputs), self._size)
        require_count("the list of outputs", len(outputs), self._size)
        counts = [tensor.numel() for tensor in (*inputs, *outputs)]
        return self._run(_calls.ALL_TO_ALL, [_Part(inputs, outputs, counts)], opts)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options) -> Work:
        at_root = blocks(outputs[0], self._size) if opts.rootRank == self._rank else ()
        return self._run(_calls.GATHER, [_Part(single(inputs), at_root)], opts, peer=opts.rootRank)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Options) -> Work:
        at_root = blocks(inputs[0], self._size) if opts.rootRank == self._rank else ()
        part = _Part(at_root, single(outputs))
        return self._run(_calls.SCATTER, [part], opts, peer=opts.rootRank)

    def send(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._run(_calls.SEND, [_Part(single(tensors), ())], None, peer=peer, tag=tag)

    def recv(self, tensors: Tensors, peer: int, tag: int) -> Work:
        return self._run(_calls.RECEIVE, [_Part((), single(tensors))], None, peer=peer, tag=tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> NoReturn:
        raise error(errno.EOPNOTSUPP, "the fam backend cannot receive from any rank; give `src`")

    # Their names in earlier versions of PyTorch.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _note_uncopied(self, request: CommRequest) -> None:
        while self._uncopied and self._uncopied[0].finished():
            del self._uncopied[0]
        self._uncopied.append(request)

    def _take_uncopied(self) -> Callable[[], None]:
        """What spreads the results of the earlier collectives, once a later one has finished."""
        earlier, self._uncopied = self._uncopied, []

        def settle() -> None:
            for request in earlier:
                request.finished()

        return settle

    def _counts_of(self, tensor: Tensor, rows: Sequence[int], what: str) -> list[int]:
        rows = rows or [len(tensor) // self._size] * self._size
        width = math.prod(tensor.shape[1:])
        return [each * width for each in checked_counts(what, rows, self._size, len(tensor))]

    def _ran_plainly(
        self, op: int, output: Tensor, input: Tensor, sent: int, opts: Options | None
    ) -> bool:
        kind, count = TYPES.get(input.dtype), input.numel() // sent
        if opts is None or opts.asyncOp or self._uncopied:
            return False
        if kind is None or output.dtype is not input.dtype:
            return False
        if not (_is_plain(input) and _is_plain(output) and output.numel() == count * self._size):
            return False
        self._call(False, op, kind, 0, 0, count, input.data_ptr(), output.data_ptr(), 0, ())
        return True

    def _prepare(
        self, op: int, part: _Part, reduce_op: dist.ReduceOp | None
    ) -> tuple[int, int, int, Tensor | None, Tensor | None, list[int]]:
        """The type, the reduction, the count, the two buffers and the uneven counts."""
        dtypes = {tensor.dtype for tensor in (*part.inputs, *part.outputs)}
        require(len(dtypes) == 1, "the tensors of the call differ in their dtype; give the same")
        kind, width, reduction = elements_of(dtypes.pop(), reduce_op)
        send = joined(part.inputs) if part.inputs else None
        if part.outputs is part.inputs:
            receive = send
        else:
            receive = room_for(part.outputs) if part.outputs else None
        splits = op in (_calls.REDUCE_SCATTER, _calls.ALL_TO_ALL, _calls.SCATTER)
        gathers = op in (_calls.ALLGATHER, _calls.ALL_TO_ALL, _calls.GATHER)
        sent, received = (self._size if many else 1 for many in (splits, gathers))
        count = 0
        if receive is not None and not part.counts:
            count = receive.numel() // received if send is None else send.numel() // sent
            require_count("the output", receive.numel(), count * received)
        if send is not None and not part.counts:
            count = send.numel() // sent
            require(send.numel() % sent == 0, f"the input is not {sent} equal blocks; pad it")
        return kind, reduction, count * width, send, receive, [n * width for n in part.counts]

    def _run(
        self,
        op: int,
        parts: Sequence[_Part],
        opts: Options | None,
        reduce_op: dist.ReduceOp | None = None,
        *,
        peer: int = 0,
        tag: int = 0,
        results: Tensors | None = None,
    ) -> Work:
        checked_number("rank", peer, self._size)
        checked_number("tag", tag, 2**32)
        starts = opts is None or opts.asyncOp
        calls = [self._prepare(op, part, reduce_op) for part in parts]
        copies = [
            (receive, part.outputs)
            for part, (*_, receive, _) in zip(parts, calls, strict=True)
            if receive is not None and receive is not part.outputs[0]
        ]

        # Also outside a block, since one may be entered before the call ends.
        hold = Hold(each for call in calls for each in call[3:5] if each is not None)

        def copy_out() -> None:
            hold.release()
            for flat, outputs in copies:
                spread(flat, outputs)

        started: list[_core.RankRequest] = []
        try:
            for kind, reduction, count, send, receive, counts in calls:
                source = 0 if send is None else send.data_ptr()
                target = 0 if receive is None else receive.data_ptr()
                one = self._call(
                    starts, op, kind, reduction, peer, count, source, target, tag, counts
                )
                started += [] if one is None else [one]
        finally:
            request = self._requests.add(CommRequest(started, calls, copy_out)) if started else None
        if not starts:
            self._take_uncopied()()
            copy_out()
            return _FINISHED
        if request is not None:
            hold.ends_by(request.finished)
        if request is not None and copies and op < _calls.SEND:
            self._note_uncopied(request)
        results = results or [tensor for part in parts for tensor in part.outputs]
        return Work(request or _calls.FINISHED, results, self._completers[op >= _calls.SEND])


def _shut_down() -> None:
    """A thread that returned into Python while that ends would abort the process."""
    for group in list(_groups):
        group.shutdown()


def register() -> None:
    dist.Backend.register_backend("fam", Group, devices=["cpu"])
    _rendezvous.install()
    atexit.register(_shut_down)
