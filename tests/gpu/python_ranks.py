"""Two ranks that use the Python package on the doubles of CUDA and NCCL. test_python.py runs it."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

import pytest

import coterie

COUNT = 64
cuda = ctypes.CDLL("libcuda.so.1")
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def call(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0


class SlowArray:
    """Another library's array, which a late kernel fills. It is ready only on the stream that asks for it."""

    def __init__(self, array, value):
        self.array, self.value, self.asked = array, value, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream=None, **options):
        self.asked.append(stream)
        if stream is not None:
            capsule = self.array.__dlpack__()
            address = c_void_p(capsule_pointer(capsule, b"dltensor")[0])
            call("cuLaunchHostFunc", c_void_p(stream), ctypes.CDLL(None).usleep, c_void_p(50_000))
            call("cuMemsetD8Async", address, self.value, c_size_t(COUNT), c_void_p(stream))
        return self.array.__dlpack__(stream=stream, **options)


host = coterie.Comm.from_env(timeout=20)
device = f"cuda:{host.rank}"
comm = host.split(0, device=device)
assert (comm.backend, comm.device) == ("nccl", device)
gpu, context, native = ctypes.c_int(), c_void_p(), c_void_p()
call("cuDeviceGet", byref(gpu), host.rank)
call("cuDevicePrimaryCtxRetain", byref(context), gpu)
call("cuCtxPushCurrent_v2", context)
call("cuStreamCreate", byref(native), 1)

src, dst = comm.alloc(COUNT), comm.alloc(COUNT)
assert (src.device, src.__dlpack_device__()) == (device, (2, host.rank))
ways = [(None, 1), (coterie.Stream(device), 1), (coterie.Stream(device, native=native.value), native.value)]
for value, (stream, asked) in enumerate(ways, 1):
    given, result = SlowArray(src, value), bytearray(COUNT)
    comm.all_reduce(given, dst, stream=stream)
    comm.all_reduce(dst, result)
    assert (given.asked, set(result)) == ([asked], {4 * value})
    if stream:
        stream.close()

sent = comm.isend(SlowArray(src, 10 + comm.rank), 1 - comm.rank)
comm.recv(result)
assert (sent.wait(), set(result)) == (True, {11 - comm.rank})

with pytest.raises(BufferError, match=f"on {device}; use DLPack"):
    memoryview(src)
for array in [src, SlowArray(src, 0)]:
    with pytest.raises(
        coterie.InvalidArgumentError, match=f"src is on {device}, but the communicator was not"
    ):
        host.all_reduce(array)
with (
    coterie.Comm(1, 0, device="cuda:2") as elsewhere,
    pytest.raises(coterie.InvalidArgumentError, match=device),
):
    elsewhere.all_reduce(SlowArray(src, 0))
with pytest.raises(coterie.UnsupportedError):
    comm.all_reduce(src, op=coterie.Reduction.XOR)
host.barrier()
print("passed")
