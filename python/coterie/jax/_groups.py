"""Replica groups, which XLA writes as lists, as an iota or as axes of a mesh."""

from collections.abc import Iterable, Sequence
from math import prod

from coterie.jax._schema import Axis, Instruction, IotaGroups, ListedGroups, Mesh, MeshGroups
from coterie.jax._wire import Message

Groups = Sequence[Sequence[int]]
FIELDS = (Instruction.LISTED_GROUPS, Instruction.IOTA_GROUPS, Instruction.MESH_GROUPS)


def _walk(axes: Iterable[tuple[int, int]]) -> list[int]:
    """Every combination of steps along axes, each a size and a stride, the last fastest."""
    places = [0]
    for size, stride in axes:
        places = [place + step * stride for place in places for step in range(size)]
    return places


def _transposed_iota(dimensions: Sequence[int], permutation: Sequence[int]) -> list[int]:
    order = permutation or range(len(dimensions))
    return _walk((dimensions[axis], prod(dimensions[axis + 1 :])) for axis in order)


def _from_iota(groups: Message) -> Groups:
    ids = _transposed_iota(groups.numbers(IotaGroups.DIMENSIONS), groups.numbers(IotaGroups.PERMUTATION))
    size = groups.number(IotaGroups.GROUP_SIZE)
    return [ids[start : start + size] for start in range(0, len(ids), size)]


def _from_mesh(groups: Message) -> Groups:
    mesh = groups.child(MeshGroups.MESH)
    sizes = [axis.number(Mesh.SIZE_OF_AXIS) for axis in mesh.children(Mesh.AXES)]
    ids = mesh.numbers(Mesh.IDS) or list(range(prod(sizes)))
    if Mesh.IOTA in mesh:
        iota = mesh.child(Mesh.IOTA)
        ids = _transposed_iota(iota.numbers(Mesh.DIMENSIONS_OF_IOTA), iota.numbers(Mesh.PERMUTATION_OF_IOTA))

    spanned = []
    for axis in groups.children(MeshGroups.AXES):
        index, part = axis.number(Axis.INDEX), axis.child(Axis.PART)
        size = part.number(Axis.SIZE_OF_PART) or sizes[index]
        spanned.append((size, prod(sizes[index:]) // (part.number(Axis.SIZE_BEFORE_PART) or 1) // size))
    steps = _walk(spanned)
    firsts = [at for at in range(len(ids)) if all(at // stride % size == 0 for size, stride in spanned)]
    return [[ids[first + step] for step in steps] for first in firsts]


def read_groups(instruction: Message) -> Groups:
    """No groups stands for one group of all."""
    if Instruction.MESH_GROUPS in instruction:
        return _from_mesh(instruction.child(Instruction.MESH_GROUPS))
    if Instruction.IOTA_GROUPS in instruction:
        return _from_iota(instruction.child(Instruction.IOTA_GROUPS))
    listed = instruction.child(Instruction.LISTED_GROUPS).children(ListedGroups.GROUPS)
    return [group.numbers(ListedGroups.IDS_OF_GROUP) for group in listed]
