"""Measures what `Comm.all_reduce` adds to `cot_all_reduce`, for each kind of array.

Usage: coterie run -n 2 python benchmarks/python_call.py [PASSES], where the Python has coterie, NumPy and
PyTorch.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

import coterie

CALLS = 1000  # in one timing
COUNTS = (1, 1024)


class OnlyDLPack:
    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self, **options: Any) -> Any:
        return self.array.__dlpack__(**options)


KINDS: dict[str, Callable[[Any], Any]] = {
    "NumPy": lambda array: array,
    "PyTorch": torch.from_numpy,
    "`memoryview`": memoryview,
    "a Python `__dlpack__` method": OnlyDLPack,
}


def c_entrant() -> Callable[[Any, Any], None]:
    """Links with the package's own library, and joins a second group of the same ranks."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"-I{coterie.prefix()}/include", f"-L{coterie.prefix()}/lib", "-lcoterie"]
        source = Path(__file__).with_suffix(".c")
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", source, *flags, "-o", f"{folder}/loop.so"], check=True
        )
        library = ctypes.CDLL(f"{folder}/loop.so")
    comm = ctypes.c_void_p()
    assert library.cot_comm_from_env(None, ctypes.byref(comm)) == 0
    library.repeat_all_reduce.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_size_t, ctypes.c_int]

    def run(src: Any, dst: Any) -> None:
        assert library.repeat_all_reduce(comm, src.ctypes.data, dst.ctypes.data, src.size, CALLS) == 0

    return run


def python_entrant(comm: coterie.Comm, convert: Callable[[Any], Any]) -> Callable[[Any, Any], None]:
    def run(src: Any, dst: Any) -> None:
        src, dst = convert(src), convert(dst)
        for _ in range(CALLS):
            comm.all_reduce(src, dst)

    return run


def microseconds(comm: coterie.Comm, entrant: Callable[[Any, Any], None], src: Any, dst: Any) -> float:
    """Of one call, on the slowest rank."""
    src += 1
    comm.barrier()
    began = time.perf_counter()
    entrant(src, dst)
    taken = np.array((time.perf_counter() - began) * 1e6 / CALLS)
    assert (dst == src * comm.size).all()
    comm.all_reduce(taken, op=coterie.Reduction.MAX)
    return float(taken)


def main() -> None:
    passes = int(sys.argv[1]) if sys.argv[1:] else 201
    comm = coterie.Comm.from_env()
    in_c = c_entrant()
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[comm.rank % len(cores)]})
    rows: dict[str, list[str]] = {name: [] for name in ["C", *KINDS]}
    for count in COUNTS:
        buffers = np.zeros(count, np.float32), np.zeros(count, np.float32)
        times: dict[str, list[float]] = {name: [] for name in rows}
        for _ in range(passes):
            for name, convert in KINDS.items():
                times["C"].append(microseconds(comm, in_c, *buffers))
                times[name].append(
                    microseconds(comm, python_entrant(comm, convert), *buffers) - times["C"][-1]
                )
        for name, own in times.items():
            rows[name].append(f"{median(own):{'' if name == 'C' else '+'}.2f}")
    if comm.rank == 0:
        print("| µs a call |", " | ".join(f"{4 * count} B" for count in COUNTS), "|")
        print("|---|" + "--:|" * len(COUNTS))
        for name, cells in rows.items():
            print(f"| {name} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
