"""Making a communicator through PyTorch's store.

The store may hold the keys of earlier groups of the same name, finished or not: it outlives
destroy_process_group, and under torchrun a restart of the workers too. So each meeting has a random prefix.
Rank 0 draws it, and tells it to the others under a random ticket of theirs, which no old key can match.
"""

import secrets
import threading

import torch.distributed as dist

from coterie import Comm


def look_up(store: dist.Store, key: str) -> bytes | None:
    return bytes(store.get(key)) if store.check([key]) else None


class Meeting:
    """The keys of one meeting, as a store for `Comm`."""

    def __init__(self, store: dist.Store, rank: int) -> None:
        self._store = store
        self._ticket = secrets.token_hex(8)
        self._prefix = self._ticket if rank == 0 else None
        self._held_back: dict[str, bytes] = {}
        if rank != 0:
            store.set(f"coterie/tickets/{rank}", self._ticket)

    def _is_open(self) -> bool:
        if self._prefix is None and (answer := look_up(self._store, f"coterie/answers/{self._ticket}")):
            self._prefix = answer.decode()
        while self._prefix and self._held_back:
            key, value = self._held_back.popitem()
            self._store.set(f"{key}@{self._prefix}", value)
        return self._prefix is not None

    def set(self, key: str, value: bytes) -> None:
        self._held_back[key] = value
        self._is_open()

    def get(self, key: str) -> bytes | None:
        if not self._is_open():
            return self._held_back.get(key)
        return look_up(self._store, f"{key}@{self._prefix}")

    def answer_tickets(self, size: int, over: threading.Event) -> None:
        """A rank's ticket may be an old one that is yet to be replaced, so this never stops by itself."""
        answered: set[bytes | None] = {None}
        pause = 0.0
        while not over.wait(pause):
            pause = min(pause + 0.0005, 0.05)
            for rank in range(1, size):
                ticket = look_up(self._store, f"coterie/tickets/{rank}")
                if ticket and ticket not in answered:
                    self._store.set(f"coterie/answers/{ticket.decode()}", self._ticket)
                    answered.add(ticket)


def meet(store: dist.Store, rank: int, size: int, seconds: float) -> Comm:
    meeting, over = Meeting(store, rank), threading.Event()
    usher = threading.Thread(target=meeting.answer_tickets, args=(size, over), name="coterie-meeting")
    if rank == 0:
        usher.start()
    try:
        comm = Comm(size, rank, store=meeting, timeout=seconds)
    finally:
        over.set()
        if rank == 0:
            usher.join()
    comm.barrier()  # or a quick rank's ticket for its next meeting could get this one's answer
    return comm
