"""The handles of asynchronous calls."""

from collections.abc import Callable, Sequence
from datetime import timedelta

import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

import coterie
from coterie.torch._session import Backlog, Session, profiled

NO_TIMEOUT = timedelta(0)


class Finished(dist.Work):
    """What a blocking call returns. Making a Work takes longer than a small collective, so there is one."""

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def get_future(self) -> Future[Sequence[Tensor]]:
        future: Future[Sequence[Tensor]] = Future()
        future.set_result([])
        return future


FINISHED = Finished()


class Work(dist.Work):
    """A queued collective."""

    _future: Future[Sequence[Tensor]] | None = None

    def __init__(
        self, name: str, session: Session, event: coterie.Event, backlog: Backlog, results: Sequence[Tensor]
    ) -> None:
        super().__init__()
        self._name = name
        self._session = session
        self._event = event
        self._backlog = backlog
        self._results = results

    def wait(self, timeout: timedelta | None = NO_TIMEOUT) -> bool:
        try:
            with profiled("wait"):
                done = self._event.wait(timeout.total_seconds() if timeout else None)
        except coterie.Error as error:
            raise self._session.report(error) from None
        except KeyboardInterrupt:
            self._session.abort()  # as in a blocking call; otherwise the group's end would wait again
            raise
        if not done:
            raise coterie.TimeoutError(
                f"{self._name} is unfinished after the timeout given to this wait, {timeout}, and goes on"
            )
        self._backlog.settle()
        return True

    def synchronize(self) -> None:
        self.wait()

    def result(self) -> Sequence[Tensor]:
        self.wait()
        return self._results

    def is_completed(self) -> bool:
        done = self._event.done()
        self._backlog.settle()
        return done

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> coterie.Error | None:
        try:
            if self._event.done():
                self.wait()
        except coterie.Error as error:
            return error
        return None

    def get_future(self) -> Future[Sequence[Tensor]]:
        if self._future is None:
            # DDP's reducer would take what Future.set_exception stores for a result. A callback that
            # raises is the only way to a failure that C++ sees.
            start: Future[None] = Future()
            self._future = start.then(lambda _: list(self.result()))
            self._submit(lambda: start.set_result(None))
        return self._future

    def _submit(self, job: Callable[[], object]) -> None:
        self._session.complete_in_order(job)


class Transfer(Work):
    """A send or a receive."""

    def _source_rank(self) -> int:
        self.wait()
        return self._event.senders[0]

    source_rank = _source_rank

    def _submit(self, job: Callable[[], object]) -> None:
        # Transfers finish in any order, so none may wait in line behind another.
        self._session.complete_apart(job)
