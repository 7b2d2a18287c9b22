"""A process group's resources, from its communicator's creation to its end."""

import atexit
import os
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cached_property
from queue import SimpleQueue

from torch.autograd import profiler

import coterie
from coterie.torch._call import Copies, copy_back

Job = Callable[[], object]

UNPROFILED = nullcontext()


def profiled(name: str) -> AbstractContextManager[object]:
    return profiler.record_function(f"coterie:{name}") if profiler._is_profiler_enabled else UNPROFILED


class Backlog:
    """Results that are yet to be copied from stand-ins to their tensors, in the order of their events."""

    def __init__(self) -> None:
        self._entries: deque[tuple[coterie.Event, Copies]] = deque()
        self._lock = threading.Lock()

    def add(self, event: coterie.Event, copies: Copies) -> None:
        self._entries.append((event, copies))

    def settle(self) -> None:
        """Copies those that have arrived. An entry goes only after its copy, so no thread can overtake it."""
        if self._entries:
            with self._lock:
                while self._entries and self._entries[0][0].done():
                    copy_back(self._entries[0][1])
                    self._entries.popleft()

    def flush(self) -> None:
        if self._entries:
            for event, _ in self._entries.copy():
                event.wait()
            self.settle()

    def settle_after(self, event: coterie.Event) -> None:
        with suppress(RuntimeError):  # a failure stays in the event, or the entry, for whoever waits
            event.wait()
            self.settle()


class Session:
    def __init__(self, comm: coterie.Comm) -> None:
        self.comm = comm
        self.backlog = Backlog()
        self._stream: coterie.Stream | None = None
        self._reported = False
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._completer: threading.Thread | None = None
        self._threads: set[threading.Thread] = set()
        self._lock = threading.Lock()
        OPEN.add(self)

    @cached_property
    def stream(self) -> coterie.Stream:
        with self._lock:
            self._stream = self._stream or coterie.Stream()
        return self._stream

    def report(self, error: coterie.Error) -> coterie.Error:
        """The error as the caller is to get it."""
        self._reported |= not isinstance(error, coterie.InvalidArgumentError | coterie.UnsupportedError)
        if isinstance(error, coterie.TimeoutError):
            error = coterie.TimeoutError(f"{error}; the timeout is that of init_process_group or new_group")
        return error

    def abort(self) -> None:
        self._reported = True
        self.comm.abort()

    def complete_apart(self, job: Job) -> threading.Thread:
        def run() -> None:
            job()
            self._threads.discard(thread)

        thread = threading.Thread(target=run, name="coterie-futures", daemon=True)
        self._threads.add(thread)
        thread.start()
        return thread

    def complete_in_order(self, job: Job) -> None:
        """Runs `job` on a thread of ours, since a future's callbacks, unlike an event's, may wait."""
        # A callback that asks for a future may wait for it next, so that cannot be left until it returns.
        if threading.current_thread() is self._completer or self.comm.closed:
            job()
            return
        with self._lock:
            self._completer = self._completer or self.complete_apart(self._run_jobs)
        self._jobs.put(job)

    def _run_jobs(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # and with it the tensors

    def close(self, *, drain: bool) -> None:
        """Raises the failure of a queued collective that nobody has been told of."""
        if self not in OPEN:
            return
        OPEN.discard(self)
        try:
            if drain and self._stream:
                self._stream.synchronize()
                self.backlog.settle()
        except coterie.Error as error:
            if not self._reported:
                raise self.report(error) from None
        finally:
            self.comm.close()
            self._jobs.put(None)
            for thread in self._threads.copy() - {threading.current_thread()}:
                thread.join()
            if self._stream:
                self._stream.close()


OPEN: set[Session] = set()
os.register_at_fork(after_in_child=OPEN.clear)


@atexit.register
def close_all() -> None:
    # A rank that is dying of an exception must not wait for its peers: they may be waiting for it.
    crashed = hasattr(sys, "last_value")
    with ExitStack() as closing:
        for session in OPEN.copy():
            if crashed:
                session.comm.close()  # all first, since one group's callback may be waiting for another group
            closing.callback(session.close, drain=not crashed)
