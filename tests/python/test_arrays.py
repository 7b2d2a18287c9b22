"""Which arrays are taken, how they are read, and which are refused."""

import array
import ctypes
import mmap
import sys

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch

import coterie
from coterie import DType, InvalidArgumentError
from coterie._core import Span
from python.ranks import on_each

NAMES = {
    DType.PRED: "bool",
    **{DType[f"S{bits}"]: f"int{bits}" for bits in (8, 16, 32, 64)},
    **{DType[f"U{bits}"]: f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{DType[f"F{bits}"]: f"float{bits}" for bits in (16, 32, 64)},
    **{DType[f"C{bits}"]: f"complex{bits}" for bits in (64, 128)},
    DType.BF16: "bfloat16",
    **{each: f"float8_{each.name[2:].lower()}" for each in DType if each.name.startswith("F8")},
}


def numpy_type(dtype):
    return getattr(np, NAMES[dtype], None) or getattr(ml_dtypes, NAMES[dtype])


class Exporter:
    """Has DLPack and nothing else."""

    def __init__(self, wrapped):
        self.wrapped = wrapped

    def __dlpack__(self, **options):
        return self.wrapped.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.wrapped.__dlpack_device__()


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.wrapped.__dlpack__(stream=stream)


@pytest.mark.parametrize("dtype", DType, ids=lambda dtype: dtype.name)
def test_every_library_agrees_on_each_dtype(alone, dtype):
    """Arrays of different dtypes are refused, so a copy between two shows that both were read alike."""
    values = np.array([0, 1, 2, 3]).astype(numpy_type(dtype))
    tensor = torch.zeros(4, dtype=getattr(torch, NAMES[dtype]))
    symmetric = alone.alloc(4, dtype)
    back = np.zeros_like(values)
    alone.broadcast(values, tensor)
    alone.broadcast(Exporter(tensor), symmetric)
    alone.broadcast(symmetric, Span(back.ctypes.data, 4, dtype, back))
    assert back.tobytes() == values.tobytes()
    assert np.asarray(symmetric).dtype == values.dtype
    assert torch.from_dlpack(symmetric).dtype == tensor.dtype
    for spelling in (NAMES[dtype], values.dtype, numpy_type(dtype), tensor.dtype, getattr(jnp, NAMES[dtype])):
        assert alone.alloc(0, spelling).dtype is dtype
    if values.dtype.isbuiltin == 1:
        alone.broadcast(memoryview(values), memoryview(symmetric))
        alone.broadcast(memoryview(values), symmetric)


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16, DType.F8E4M3FN, DType.F8E5M2, DType.C64])
def test_numpy_and_pytorch_reduce_together(pair, dtype):
    tensor = torch.tensor([0.5, -2, 3]).to(getattr(torch, NAMES[dtype]))
    arrays = [np.array([1, 0.5, 4]).astype(numpy_type(dtype)), tensor]
    on_each(pair, lambda comm: comm.all_reduce(arrays[comm.rank]))
    assert arrays[0].astype(complex).tolist() == tensor.to(torch.complex64).tolist() == [1.5, -1.5, 7]


@pytest.mark.parametrize(
    "make",
    [
        lambda: array.array("f", [0, 0]),
        lambda: (ctypes.c_float * 2)(),
        lambda: memoryview(bytearray(8)).cast("f"),
        lambda: memoryview(mmap.mmap(-1, 8)).cast("f"),
        lambda: np.zeros((3, 2), np.float32)[1:2],
        lambda: torch.zeros(5)[3:],
        lambda: torch.zeros(1, 2).T,
        lambda: torch.nn.Parameter(torch.zeros(2)),
        lambda: Exporter(np.zeros(4, np.float32)[2:]),
        lambda: OldExporter(np.zeros(2, np.float32)),
    ],
)
def test_an_array_is_written_in_place_and_let_go(alone, make):
    middle, result = make(), np.zeros(2, np.float32)
    watched = getattr(middle, "wrapped", middle)
    references = sys.getrefcount(watched)
    alone.all_reduce(np.float32([3, 4]), middle)
    alone.all_reduce(middle, result)
    with pytest.raises(InvalidArgumentError):
        alone.all_reduce(middle, b"")
    assert result.tolist() == [3, 4]
    assert sys.getrefcount(watched) == references


def test_bytes_are_u8(alone):
    result = bytearray(2)
    alone.broadcast(b"hi", result)
    assert result == b"hi"


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float8_e5m2])
def test_jax_arrays_are_inputs_only(alone, dtype):
    given, result = jnp.array([1, 2], dtype), np.zeros(2, dtype)
    alone.all_reduce(given, result)
    assert result.tolist() == [1, 2]
    with pytest.raises(InvalidArgumentError, match="dst is read-only"):
        alone.all_reduce(result, given)


def read_only():
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    return frozen


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (read_only, "is read-only"),
        (lambda: Exporter(read_only()), "is read-only"),
        (lambda: b"1234", "is read-only"),
        (lambda: np.float32(1), "is read-only"),
        (lambda: np.zeros(4)[::2], "is not C-contiguous"),
        (lambda: np.zeros(4)[::-1], "is not C-contiguous"),
        (lambda: np.zeros((2, 3), order="F"), "is not C-contiguous"),
        (lambda: memoryview(bytearray(4))[::2], "is not C-contiguous"),
        (lambda: torch.zeros(2, 3).T, "is not C-contiguous"),
        (lambda: torch.zeros(1).expand(3), "is not C-contiguous"),
        (lambda: Exporter(np.zeros(4)[::2]), "is not C-contiguous"),
        (lambda: np.zeros(2, ">f4"), "is byte-swapped"),
        (lambda: memoryview(np.zeros(2, ">i2")), "is byte-swapped"),
        (lambda: np.zeros(2, np.dtype(ml_dtypes.bfloat16).newbyteorder()), "is byte-swapped"),
        (lambda: np.zeros(2, object), "has the dtype object"),
        (lambda: np.zeros(2, "datetime64[s]"), "has the dtype datetime64"),
        (lambda: np.zeros(2, "f4,f4"), "has the dtype"),
        (lambda: np.zeros(2, ml_dtypes.int4), "has the dtype int4"),
        (lambda: memoryview(np.zeros(2, np.longdouble)), "has elements of the format 'g'"),
        (lambda: torch.zeros(2, dtype=torch.float8_e8m0fnu), "has elements of DLPack's type code 14"),
        (lambda: torch.tensor([1j, 2j]).conj(), "is a lazy view; call its resolve_conj"),
        (lambda: torch.tensor([1j]).conj().imag, "is a lazy view; call its resolve_neg"),
        (lambda: np.frombuffer(bytearray(9), np.float32, offset=1), "is not aligned"),
    ],
)
def test_an_unfit_array_is_refused(alone, make, words):
    with pytest.raises(InvalidArgumentError, match=f"src {words}"):
        alone.all_reduce(make())
    with pytest.raises(InvalidArgumentError, match=f"dst {words}"):
        alone.recv(make(), 0)


@pytest.mark.parametrize("make", [lambda: torch.zeros(2, device="meta"), lambda: torch.zeros(2).to_sparse()])
def test_a_tensor_without_plain_memory_is_refused(alone, make):
    with pytest.raises((BufferError, RuntimeError)):
        alone.all_reduce(make())


@pytest.mark.parametrize("given", [None, 1.5, [1, 2], (8, 1, DType.F32, None), "text"])
def test_other_objects_are_not_arrays(alone, given):
    with pytest.raises(TypeError, match=f"src must be an array .*, not {type(given).__name__}"):
        alone.all_reduce(given)


def test_more_types_than_are_remembered(alone):
    kinds = [type(f"Kind{i}", (Exporter if i % 2 else bytearray,), {}) for i in range(40)]
    for value, kind in enumerate(kinds * 2):
        result = np.zeros(1, np.dtype(np.uint8, metadata={"distinct": value}))
        alone.broadcast(kind(np.uint8([value])), result)
        assert result[0] == value


def test_a_dlpack_method_must_give_a_capsule(alone):
    with pytest.raises(TypeError, match="must be an unused DLPack capsule, not NoneType"):
        alone.all_reduce(type("Wrong", (), {"__dlpack__": lambda self: None})())


def test_symmetric_arrays_are_shared_with_each_consumer():
    with coterie.Comm(1, 0) as comm:
        symmetric = comm.alloc((2, 3), "int16")
    assert (symmetric.shape, symmetric.nbytes, symmetric.device) == ((2, 3), 12, "host")
    assert repr(symmetric) == "<coterie.Array of s16, shape (2, 3), on host>"
    views = [np.asarray(symmetric), np.from_dlpack(symmetric), memoryview(symmetric)]
    tensors = [torch.from_dlpack(symmetric), torch.from_dlpack(symmetric.__dlpack__())]
    del symmetric
    tensors[0][1, 2] = 7
    assert [each.tolist() for each in views + tensors] == [[[0, 0, 0], [0, 0, 7]]] * 5


def test_symmetric_memory_is_freed_with_its_last_consumer(alone):
    symmetric = alone.alloc(4096)
    address = Span(np.asarray(symmetric).ctypes.data, 1, DType.U8, None)
    holders = [symmetric.__dlpack__(), symmetric.__dlpack__(max_version=(1, 0)), torch.from_dlpack(symmetric)]
    del symmetric
    while holders:
        alone.put(b"1", address, 0)
        holders.pop()
    with pytest.raises(InvalidArgumentError, match="dst"):
        alone.put(b"1", address, 0)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), [1] * 32])
def test_symmetric_arrays_of_odd_shapes(alone, shape):
    for dtype in ("float32", "bfloat16"):
        symmetric = alone.alloc(shape, dtype)
        assert np.asarray(symmetric).shape == torch.from_dlpack(symmetric).shape == tuple(shape)


def test_what_a_symmetric_array_cannot_export(alone):
    symmetric = alone.alloc(2, "bfloat16")
    with pytest.raises(BufferError, match="no format for bfloat16"):
        memoryview(symmetric)
    for options in [{"copy": True}, {"dl_device": (2, 0)}]:
        with pytest.raises(BufferError, match="only in place"):
            symmetric.__dlpack__(**options)
    assert not np.shares_memory(np.array(symmetric), np.asarray(symmetric))
