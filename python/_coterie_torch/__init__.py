"""The entry point that `import torch` calls. It stands apart so that Coterie loads only once it is used."""

from typing import Any


def register() -> None:
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("coterie", create_group, extended_api=True, devices=["cpu"])


def create_group(place: Any, options: object) -> Any:
    from coterie.torch._group import Group

    return Group(place.store, place.group_rank, place.group_size, place.timeout)
