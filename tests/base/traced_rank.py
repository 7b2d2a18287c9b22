"""A rank for test_trace.py: `traced_rank.py LIBRARY SCENARIO`."""

import ctypes
import json
import os
import resource
import signal
import sys
import time

library = ctypes.CDLL(sys.argv[1])
library.cot_last_error.restype = ctypes.c_char_p
comm = ctypes.c_void_p()


def call(name, *arguments):
    assert getattr(library, f"cot_{name}")(*arguments) == 0, library.cot_last_error()


def late():
    """Rank 1 keeps rank 0 waiting. Each prints when it made the call, by the host's clock."""
    rank = library.cot_comm_rank(comm)
    values = (ctypes.c_float * 4)()
    call("barrier", comm, None)
    time.sleep(0.3 * rank)
    before = time.monotonic_ns()
    call("all_reduce", comm, values, values, ctypes.c_size_t(4), 11, 0, None)
    print(json.dumps([rank, before, time.monotonic_ns()]))


def labels():
    for line in sys.stdin:
        promise, event = ctypes.c_void_p(), ctypes.c_void_p()
        call("promise_create", ctypes.byref(promise), ctypes.byref(event))
        call("event_attach_label", event, bytes.fromhex(line))
        library.cot_event_wait_for(event, ctypes.c_double(0.001))


def abort_and_die():
    library.cot_comm_abort(comm)
    library.cot_barrier(comm, None)
    os.kill(os.getpid(), signal.SIGKILL)


def fork():
    call("barrier", comm, None)
    if os.fork() == 0:
        library.cot_comm_destroy(comm)
        sys.exit()
    os.wait()
    os.chdir("/")
    call("barrier", comm, None)


def many():
    for _ in range(10_000):
        call("barrier", comm, None)


def many_under_a_size_limit():
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
    many()


call("comm_from_env", None, ctypes.byref(comm))
globals()[sys.argv[2]]()
