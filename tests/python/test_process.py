"""Signals, forks and the interpreter's exit."""

import contextlib
import os
import signal
import threading
import time

import numpy as np
import pytest

import coterie
from python.ranks import LOOPBACK, free_address, on_each, run_script


@contextlib.contextmanager
def signal_soon(handler):
    earlier = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.join()
        signal.signal(signal.SIGINT, earlier)


@contextlib.contextmanager
def interrupted():
    """A wait that went on would end in a timeout, and the interrupt would come out after that."""
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt) as caught, signal_soon(signal.default_int_handler):
        yield
    assert caught.value.__context__ is None
    assert time.monotonic() - began < 19


@pytest.mark.parametrize(
    "call",
    [
        lambda comm, flag: comm.barrier(),
        lambda comm, flag: comm.all_reduce(np.zeros(1 << 20)),
        lambda comm, flag: comm.send(np.zeros(1 << 20), 1),
        lambda comm, flag: comm.recv(np.zeros(1)),
        lambda comm, flag: comm.signal_wait(flag, coterie.Comparison.EQ, 1),
        lambda comm, flag: comm.alloc(8),
        lambda comm, flag: comm.split(0),
        lambda comm, flag: comm.shrink(),
        lambda comm, flag: (comm.barrier(stream=coterie.Stream()), comm.barrier()),
    ],
)
def test_ctrl_c_ends_a_blocking_call_and_tells_the_peers(pair, call):
    flags = on_each(pair, lambda comm: comm.alloc(1, "uint64"))
    with interrupted():
        call(pair[0], flags[0])
    assert isinstance(pair[1].status(), coterie.CancelledError)


def test_the_group_can_be_had_back_after_ctrl_c(pair):
    with interrupted():
        pair[0].barrier()
    assert on_each(pair, lambda comm: comm.shrink().size) == [2, 2]


@pytest.mark.parametrize("src", [bytearray(1), "refused"])
def test_ctrl_c_ends_the_wait_for_another_threads_collective(pair, src):
    other = threading.Thread(target=pytest.raises, args=(coterie.CancelledError, pair[0].barrier))
    other.start()
    time.sleep(0.03)
    with interrupted():
        pair[0].all_reduce(src)
    other.join()


class EmptyStore(dict):
    set = dict.__setitem__


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("way", ["id", "store", "launcher"])
def test_ctrl_c_ends_set_up(monkeypatch, rank, way):
    for name, value in {
        "RANK": str(rank),
        "SIZE": "2",
        "TOKEN": os.urandom(16).hex(),
        "TIMEOUT": "20",
    }.items():
        monkeypatch.setenv(f"COTERIE_{name}", value)
    meeting = {"id": coterie.clique_id()} if way == "id" else {"store": EmptyStore()}
    with interrupted():
        coterie.Comm.from_env() if way == "launcher" else coterie.Comm(2, rank, **meeting)


@pytest.mark.parametrize("wait", ["event", "transfer", "synchronize", "close"])
def test_ctrl_c_leaves_queued_work_running(pair, wait):
    stream = coterie.Stream()
    pair[0].barrier(stream=stream)
    event, received = stream.record(), pair[0].irecv(bytearray(1))
    with interrupted():
        ({"event": event.wait, "transfer": received.wait}.get(wait) or getattr(stream, wait))()
    pair[1].barrier()
    pair[1].send(b"1", 0)
    assert (event.wait(), received.wait()) == (True, True)


def test_ctrl_c_between_hosts():
    script = """
        import os, signal, threading, coterie
        comm = coterie.Comm.from_env(backend="ucx", timeout=20)
        pending = comm.irecv(bytearray(1), tag=1)
        if comm.rank == 0:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            comm.barrier() if comm.rank == 0 else comm.recv(bytearray(1))
        except BaseException as error:
            print(type(error).__name__)
        comm = comm.shrink()
        comm.barrier()
        comm.irecv(bytearray(1))
    """
    output = run_script(
        script, "coterie", "run", "-n", 2, variables={"COTERIE_ADDR": free_address(), **LOOPBACK}
    )
    assert sorted(output.split()) == ["CancelledError", "KeyboardInterrupt"]


def test_a_handler_that_returns_leaves_the_call_running(pair):
    with signal_soon(lambda *_: pair[1].barrier()):
        pair[0].barrier()
    assert pair[0].status() is None


@pytest.mark.parametrize(("method", "words"), [("close", "aborted"), ("barrier", "already in a collective")])
def test_a_handler_may_touch_the_waiting_communicator(pair, method, words):
    with pytest.raises(coterie.Error, match=words), signal_soon(lambda *_: getattr(pair[0], method)()):
        pair[0].barrier()


BUSY = """
    import os, sys, threading, time, warnings, coterie
    warnings.filterwarnings("ignore", ".*multi-threaded")
    group, comms = coterie.clique_id(), {}
    other = threading.Thread(target=lambda: comms.update(peer=coterie.Comm(2, 1, group)))
    other.start()
    comm = coterie.Comm(2, 0, group)
    other.join()
    peer, stream = comms.pop("peer"), coterie.Stream()
    comm.all_reduce(bytearray(1 << 20), stream=stream)
    event = stream.record()
    received = comm.irecv(bytearray(1))
"""


@pytest.mark.parametrize(
    "ending",
    [
        "event.add_done_callback(id)",
        "threading.Thread(target=received.wait, daemon=True).start()",
        "threading.Thread(target=peer.recv, args=[bytearray(1)], daemon=True).start()",
        "peer.transfer_batch([]).add_done_callback(lambda event: time.sleep(0.05))",
    ],
)
def test_the_interpreter_exits_with_work_in_flight(ending):
    assert run_script(f"{BUSY}\n    {ending}\n    sys.exit(7)", status=7) == ""


def test_callbacks_that_are_due_run_before_the_exit():
    script = """
        import atexit, time
        atexit.register(lambda: event.add_done_callback(print))
        import coterie
        event = coterie.Comm(1, 0).transfer_batch([])
        event.add_done_callback(lambda event: (time.sleep(0.1), print("ran")))
    """
    output = run_script(script)
    assert "ran\n" in output
    assert "callbacks no longer run" in output


def test_the_exit_does_not_overtake_the_thread_that_completes_an_event():
    """On one core, a waiter that is woken tends to run before a humbler thread that woke it."""
    script = """
        import atexit, os, threading, coterie
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        for _ in range(80):
            if os.fork() == 0:
                comm, threads = coterie.Comm(1, 0), set(os.listdir("/proc/self/task"))
                stream = coterie.Stream()
                (completer,) = set(os.listdir("/proc/self/task")) - threads
                os.setpriority(os.PRIO_PROCESS, int(completer), os.nice(0) + 10)
                comm.irecv(bytearray(1), stream=stream)
                event = stream.record()
                event.add_done_callback(lambda event: os.write(1, b"."))
                threading.Timer(0.01, comm.send, [b"1", 0]).start()
                event.wait()
                atexit._run_exitfuncs()
                os._exit(0)
            os.wait()
    """
    assert run_script(script) == "." * 80


def test_a_forked_child_gets_errors_and_leaves_the_parent_alone():
    script = """
    blocked = threading.Thread(target=comm.barrier)
    blocked.start()
    time.sleep(0.05)
    if os.fork() == 0:
        for call in [comm.barrier, peer.barrier, stream.record, event.wait, lambda: comm.isend(b"", 0)]:
            try:
                call()
            except coterie.InvalidArgumentError as error:
                print("after fork" in str(error))
        comm.close(), stream.close()
        called = threading.Event()
        coterie.Comm(1, 0).transfer_batch([]).add_done_callback(lambda event: called.set())
        sys.exit(0 if called.wait(20) else 1)
    print(os.wait()[1])
    peer.all_reduce(bytearray(1 << 20)), peer.barrier(), blocked.join()
    print(event.wait())
    """
    assert run_script(BUSY + script).split() == ["True"] * 5 + ["0", "True"]


def test_importing_loads_no_framework():
    assert run_script("import sys, coterie; print({'numpy', 'torch', 'jax'} & set(sys.modules))") == "set()\n"
