"""The caller's key-value store, through which ranks find each other."""

from typing import Protocol


class Store(Protocol):
    """Both methods should return promptly: Coterie does the waiting, so that its timeout holds."""

    def set(self, key: str, value: bytes, /) -> object: ...

    def get(self, key: str, /) -> bytes | None:
        """The value, or None if the key is not set yet."""


class NextGroup:
    """The part of a store that belongs to this rank's next group, so that one store serves many."""

    def __init__(self, store: Store, rank: int) -> None:
        self._store = store
        self._number = 0
        while self.get(claim := f"coterie/taken/{rank}") is not None:
            self._number += 1
        self.set(claim, b"1")

    def set(self, key: str, value: bytes) -> None:
        self._store.set(f"{key}/{self._number}", value)

    def get(self, key: str) -> bytes | None:
        return self._store.get(f"{key}/{self._number}")
