"""Presenting tensors to the library, which takes only runs of adjacent elements."""

from collections.abc import Sequence

import torch
from torch import Tensor

from coterie import Comm, DType, InvalidArgumentError, Stream
from coterie._core import Span, span_of

DTYPES = {
    torch.bool: DType.PRED,
    torch.int8: DType.S8,
    torch.int16: DType.S16,
    torch.int32: DType.S32,
    torch.int64: DType.S64,
    torch.uint8: DType.U8,
    torch.uint16: DType.U16,
    torch.uint32: DType.U32,
    torch.uint64: DType.U64,
    torch.float16: DType.F16,
    torch.bfloat16: DType.BF16,
    torch.float32: DType.F32,
    torch.float64: DType.F64,
    torch.complex64: DType.C64,
    torch.complex128: DType.C128,
    torch.float8_e4m3fn: DType.F8E4M3FN,
    torch.float8_e5m2: DType.F8E5M2,
    torch.float8_e4m3fnuz: DType.F8E4M3FNUZ,
    torch.float8_e5m2fnuz: DType.F8E5M2FNUZ,
}
# Any other dtype is moved as the unsigned integer of its size.
OPAQUE = {1: DType.U8, 2: DType.U16, 4: DType.U32, 8: DType.U64}

Copies = list[tuple[Tensor, Tensor]]  # each a destination and a source


class RefusedError(InvalidArgumentError):
    """A call that was refused before it reached the library."""


def as_it_is(tensor: Tensor) -> Span | None:
    """The short way, for the usual tensor."""
    return None if tensor.is_neg() else span_of(tensor)


def plain(tensor: Tensor) -> Tensor:
    """An ordinary tensor in host memory with the elements of `tensor`, or else a refusal."""
    if type(tensor) is not Tensor and type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        if not hasattr(tensor, "trigger_wait"):
            raise RefusedError(f"a {type(tensor).__name__} has no memory of its own; pass its local tensor")
        return plain(tensor.trigger_wait())  # the result of a functional collective
    if not tensor.is_cpu:
        raise RefusedError(f'the backend "coterie" takes CPU tensors, and this one is on {tensor.device}')
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise RefusedError("this call takes only dense tensors; all_reduce takes sparse COO ones too")
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise RefusedError("a tensor has no memory of its own, since its storage has been freed")
    return tensor


def is_flat(tensor: Tensor) -> bool:
    """Whether the tensor's memory holds its values, in order."""
    return tensor.is_contiguous() and not tensor.is_neg() and not tensor.is_conj()


def span(flat: Tensor) -> Span:
    dtype = DTYPES.get(flat.dtype)
    return Span(flat.data_ptr(), flat.numel(), OPAQUE[flat.itemsize] if dtype is None else dtype, flat)


def flattened(tensor: Tensor) -> Tensor:
    return tensor if is_flat(tensor) else tensor.data.clone(memory_format=torch.contiguous_format)


def writable(tensor: Tensor) -> Tensor:
    if any(size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)):
        raise RefusedError("an expanded tensor cannot be an output, since its elements share memory")
    return tensor


def copy_back(copies: Copies) -> None:
    # Like any backend's writes these go unseen by autograd, whatever the modes of this thread.
    if copies:
        with torch.inference_mode():
            for destination, source in copies:
                destination.data.copy_(source)


class Call:
    """One call's view of its tensors. A tensor that is not flat gets a stand-in, listed in `copies`."""

    __slots__ = ("comm", "copies", "stream")

    def __init__(self, comm: Comm, stream: Stream | None) -> None:
        self.comm = comm
        self.stream = stream
        self.copies: Copies = []

    def input(self, tensor: Tensor) -> Span:
        return as_it_is(tensor) or span(flattened(plain(tensor)))

    def output(self, tensor: Tensor) -> Span:
        """The memory starts with the tensor's values, so it serves calls in place too."""
        if data := as_it_is(tensor):
            return data
        tensor = plain(tensor)
        flat = flattened(tensor)
        if flat is not tensor:
            self.copies.append((writable(tensor), flat))
        return span(flat)

    def blocks(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        if len(tensors) != self.comm.size:
            raise RefusedError(
                f"a list holds {len(tensors)} tensors, not one for each of {self.comm.size} ranks"
            )
        if len(dtypes := {tensor.dtype for tensor in tensors}) > 1:
            raise RefusedError(f"a list mixes the dtypes {', '.join(sorted(map(str, dtypes)))}")
        return [plain(tensor) for tensor in tensors]

    def joined(self, tensors: Sequence[Tensor]) -> Tensor:
        """A copy of one tensor for each rank, laid end to end."""
        return torch.cat([block.data.reshape(-1) for block in self.blocks(tensors)])

    def outputs(self, tensors: Sequence[Tensor]) -> Span:
        """Room for one tensor for each rank, laid end to end."""
        blocks = self.blocks(tensors)
        counts = [block.numel() for block in blocks]
        flat = blocks[0].new_empty(sum(counts))
        for block, part in zip(blocks, flat.split_with_sizes(counts), strict=True):
            self.copies.append((block if block.is_contiguous() else writable(block), part.view_as(block)))
        return span(flat)
