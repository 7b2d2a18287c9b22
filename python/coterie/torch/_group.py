"""The process group. It is written in Python so that one build serves every version of PyTorch.

`torch.distributed` calls these methods directly, and PyTorch's C++ (DDP, functional collectives) reaches them
through pybind11, by name. Versions differ in those names, so some methods have two.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd import profiler
from torch.distributed import ReduceOp

import coterie
from coterie._core import Span, span_of
from coterie.torch import _collectives as collectives
from coterie.torch._call import Call, RefusedError, copy_back
from coterie.torch._collectives import REDUCTIONS, Tensors
from coterie.torch._meeting import meet
from coterie.torch._roll_call import roll_call
from coterie.torch._session import Backlog, Session, profiled
from coterie.torch._work import FINISHED, NO_TIMEOUT, Transfer, Work

AllreduceOptions = dist.AllreduceOptions


def only(tensors: Any) -> Any:
    """PyTorch wraps arguments in lists, from the days of several devices in one process."""
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise RefusedError(f"a call takes one tensor from each rank, not {len(tensors)}")
    return tensors[0]


def listed(tensors: Any) -> Any:
    """The same for a list of tensors, which ranks other than the root leave out."""
    return only(tensors) if tensors and not isinstance(tensors[0], Tensor) else tensors


# In place of their options, ProcessGroup's methods also take just the operation or the root.
def op_of(opts: Any) -> Any:
    return getattr(opts, "reduceOp", opts)


def root_of(opts: Any) -> Any:
    return getattr(opts, "rootRank", opts)


class Group(dist.ProcessGroup):
    supports_coalescing = supports_shrinking = False
    supports_splitting = True

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._store = store
        self._name = self._description = ""
        self.session = Session(meet(store, rank, size, timeout.total_seconds()))
        self._all_reduce = self.session.comm.all_reduce

    def _run(self, name: str, opts: Any, body: Callable[..., Tensors], *arguments: Any) -> dist.Work:
        session = self.session
        stream = session.stream if getattr(opts, "asyncOp", True) else None
        call = Call(session.comm, stream)
        try:
            with profiled(name):
                if stream is None:
                    session.backlog.flush()
                results = body(call, *arguments)
                if stream is None:
                    copy_back(call.copies)
                    return FINISHED
            event = stream.record()
        except RefusedError as error:
            # The library must count this call too, or the peers would pair theirs with this rank's next.
            with suppress(TypeError):
                getattr(session.comm, name)(no_such_argument=None)
            raise coterie.InvalidArgumentError(f"{name}: {error}") from None
        except coterie.Error as error:
            raise session.report(error) from None
        if call.copies:
            session.backlog.add(event, call.copies)
            session.complete_in_order(partial(session.backlog.settle_after, event))  # even if nobody waits
        return Work(name, session, event, session.backlog, results)

    def allreduce(self, tensors: Any, opts: Any = ReduceOp.SUM) -> dist.Work:
        # The commonest call, cut to the bone: for small tensors this Python takes longer than the exchange.
        if type(opts) is AllreduceOptions and not opts.asyncOp and len(tensors) == 1:
            data, reduction = span_of(tensors[0]), REDUCTIONS.get(hash(opts.reduceOp))
            if (
                data
                and reduction is not None
                and not tensors[0].is_neg()
                and not profiler._is_profiler_enabled
            ):
                try:
                    self._all_reduce(data, None, reduction)
                except coterie.Error as error:
                    raise self.session.report(error) from None
                return FINISHED
        return self._run("all_reduce", opts, collectives.all_reduce, [only(tensors)], op_of(opts))

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = ReduceOp.SUM) -> dist.Work:
        return self._run("all_reduce", opts, collectives.all_reduce, tensors, op_of(opts))

    def broadcast(self, tensors: Any, opts: Any = 0) -> dist.Work:
        return self._run("broadcast", opts, collectives.broadcast, only(tensors), root_of(opts))

    def reduce(self, tensors: Any, opts: Any = 0, op: Any = ReduceOp.SUM) -> dist.Work:
        op = getattr(opts, "reduceOp", op)
        return self._run("reduce", opts, collectives.reduce, only(tensors), op, root_of(opts))

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> dist.Work:
        return self._run("all_gather", opts, collectives.all_gather_lists, [listed(outputs)], [only(inputs)])

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> dist.Work:
        return self._run("all_gather", opts, collectives.all_gather_by_rank, outputs, inputs)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        return self._run("all_gather", opts, collectives.all_gather, [output], [input])

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        return self._run("all_gather", opts, collectives.all_gather, outputs, inputs)

    def gather(self, outputs: Any, inputs: Any, opts: Any = 0) -> dist.Work:
        return self._run(
            "gather", opts, collectives.gather_list, listed(outputs), only(inputs), root_of(opts)
        )

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = 0) -> dist.Work:
        return self._run("gather", opts, collectives.gather, output, input, root_of(opts))

    def scatter(self, outputs: Any, inputs: Any, opts: Any = 0) -> dist.Work:
        return self._run("scatter", opts, collectives.scatter, only(outputs), listed(inputs), root_of(opts))

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = ReduceOp.SUM) -> dist.Work:
        body = collectives.reduce_scatter_list
        return self._run("reduce_scatter", opts, body, only(outputs), listed(inputs), op_of(opts))

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = ReduceOp.SUM) -> dist.Work:
        return self._run("reduce_scatter", opts, collectives.reduce_scatter, [output], [input], op_of(opts))

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = ReduceOp.SUM
    ) -> dist.Work:
        return self._run("reduce_scatter", opts, collectives.reduce_scatter, outputs, inputs, op_of(opts))

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        return self._run("all_to_all", opts, collectives.all_to_all_list, outputs, inputs)

    def all_to_all_single(
        self, output: Tensor, input: Tensor, received: Sequence[int], sent: Sequence[int], opts: Any = None
    ) -> dist.Work:
        return self._run("all_to_all", opts, collectives.all_to_all, output, input, received, sent)

    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def barrier(self, opts: Any = None) -> dist.Work:
        if opts is None or opts.asyncOp or opts.timeout <= NO_TIMEOUT:
            return self._run("barrier", opts, collectives.barrier)
        self._run("barrier", None, collectives.barrier).wait(opts.timeout)
        return FINISHED

    def monitored_barrier(self, timeout: timedelta, wait_all_ranks: bool = False) -> None:
        roll_call(self.session.comm, timeout.total_seconds())

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> dist.Work:
        comm, tensor = self.session.comm, only(tensors)
        return self._transfer("send", comm.isend, Call.input, tensor, dstRank, tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> dist.Work:
        comm, tensor = self.session.comm, only(tensors)
        return self._transfer("recv", comm.irecv, Call.output, tensor, srcRank, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        return self.recv(tensors, coterie.ANY_RANK, tag)

    recvAnysource = recv_anysource

    def _transfer(
        self,
        name: str,
        start: Callable[[Span, int, int], coterie.Event],
        present: Callable[[Call, Tensor], Span],
        tensor: Tensor,
        peer: int,
        tag: int,
    ) -> dist.Work:
        call, backlog = Call(self.session.comm, None), Backlog()
        try:
            with profiled(name):
                event = start(present(call, tensor), peer, tag)
        except coterie.Error as error:
            raise self.session.report(error) from None
        if call.copies:
            backlog.add(event, call.copies)
        return Transfer(name, self.session, event, backlog, [tensor])

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta,
        opts: object = None,
        group_name: str = "",
        group_desc: str | None = None,
        device_types: object = None,
    ) -> "Group | None":
        if self.rank() not in ranks:
            return None
        part = Group(
            dist.PrefixStore(f"{group_name}/", self._store), ranks.index(self.rank()), len(ranks), timeout
        )
        part.setGroupName(group_name)
        part.setGroupDesc(group_desc or f"{self._description}:split")
        return part

    def shutdown(self) -> None:
        self.session.close(drain=True)

    def abort(self) -> None:
        self.session.abort()
        self.session.close(drain=False)

    def set_timeout(self, timeout: timedelta) -> None:
        warnings.warn('a "coterie" process group keeps the timeout that it was made with', stacklevel=3)

    # The rest is what a ProcessGroup would otherwise ask of its C++ backends, of which this has none.

    def _get_backend(self, device: torch.device) -> "Group":
        if device.type != "cpu":
            raise coterie.UnsupportedError(f'the backend "coterie" serves the CPU, not {device.type}')
        return self

    get_backend = _get_backend

    @property
    def _device_types(self) -> list[torch.device]:
        # While it makes a group, PyTorch 2.16 takes a device to mean a C++ backend that it can record.
        return [torch.device("cpu")] if self in dist.distributed_c10d._world.pg_map else []

    def get_group_store(self) -> dist.Store:
        return self._store

    def getBackendName(self) -> str:
        return "coterie"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)
