"""What a collective instruction asks for, in the terms of the handlers in python/jax/handlers/."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from coterie._enums import Reduction
from coterie.jax import _groups
from coterie.jax._schema import Computation, Instruction, Layout, Module, Pair, Shape
from coterie.jax._wire import Message

_HANDLERS = {
    b"all-reduce": b"coterie_all_reduce",
    b"all-gather": b"coterie_all_gather",
    b"reduce-scatter": b"coterie_reduce_scatter",
    b"all-to-all": b"coterie_all_to_all",
    b"ragged-all-to-all": b"coterie_ragged_all_to_all",
    b"collective-permute": b"coterie_permute",
}
# These also match what we have no handler for, such as all-reduce-start.
_PREFIXES = (b"all-", b"ragged-all-", b"reduce-scatter", b"collective-", b"send", b"recv")
# All that says who meets whom.
_PARTNER_FIELDS = (
    Instruction.OPCODE,
    Instruction.CHANNEL,
    Instruction.GLOBAL_IDS,
    Instruction.PAIRS,
    *_groups.FIELDS,
)

_REDUCERS = {
    b"add": Reduction.SUM,
    b"multiply": Reduction.PROD,
    b"minimum": Reduction.MIN,
    b"maximum": Reduction.MAX,
    b"and": Reduction.AND,
    b"or": Reduction.OR,
    b"xor": Reduction.XOR,
}
# JAX orders complex numbers by the real part and then by the imaginary part, and selects one.
_COMPLEX_REDUCERS = {b"EQ GT GT": Reduction.MAX, b"EQ LT LT": Reduction.MIN}


class Unsupported(Exception):
    """Says what is the matter with an instruction."""


class Request(NamedTuple):
    handler: bytes
    attributes: bytes  # in MLIR's syntax


def collective_opcodes(module: Message, opcodes: set[bytes]) -> set[bytes]:
    """Those of a module's opcodes that communicate. One with a new name shows itself by having groups."""
    found = {opcode for opcode in opcodes if opcode.startswith(_PREFIXES)}
    instructions = module.children(Module.COMPUTATIONS, Computation.INSTRUCTIONS)
    return found | {each.blob(Instruction.OPCODE) for each in instructions if each.only(*_groups.FIELDS)}


def _array(values: Sequence[int]) -> str:
    return f"array<i32: {', '.join(map(str, values))}>"


def _reduction(reducer: Message) -> Reduction:
    opcodes = [
        each for each in reducer.blobs(Computation.INSTRUCTIONS, Instruction.OPCODE) if each != b"parameter"
    ]
    if len(opcodes) == 1 and opcodes[0] in _REDUCERS:
        return _REDUCERS[opcodes[0]]
    directions = b" ".join(sorted(reducer.blobs(Computation.INSTRUCTIONS, Instruction.DIRECTION)))
    if set(opcodes) == {b"real", b"imag", b"compare", b"select"} and directions in _COMPLEX_REDUCERS:
        return _COMPLEX_REDUCERS[directions]
    raise Unsupported(f"it reduces with {b', '.join(opcodes).decode()}")


def _partition_groups(instruction: Message, count: int) -> _groups.Groups:
    """With one replica, groups of replicas leave each partition alone or put all of them together."""
    opcode = instruction.blob(Instruction.OPCODE)
    if not instruction.number(Instruction.CHANNEL):
        return [[partition] for partition in range(count)]
    if opcode.endswith(b"all-to-all") or instruction.number(Instruction.GLOBAL_IDS):
        return _groups.read_groups(instruction) or [range(count)]
    return [range(count)]


def _sources(instruction: Message, count: int) -> list[int]:
    sources = [-1] * count
    for pair in instruction.children(Instruction.PAIRS):
        sources[pair.number(Pair.TARGET)] = pair.number(Pair.SOURCE)
    return sources


@lru_cache(maxsize=256)
def _partners(fields: bytes, devices: tuple[int, ...]) -> bytes:
    instruction = Message(fields)
    groups = _partition_groups(instruction, len(devices))
    members = [devices[partition] for group in groups for partition in group]
    attributes = f"devices = {_array(members)}, starts = {_array([*accumulate(map(len, groups), initial=0)])}"
    if instruction.blob(Instruction.OPCODE) == b"collective-permute":
        attributes += f", sources = {_array(_sources(instruction, len(groups[0])))}"
    return attributes.encode()


def _check_outermost(shape: Message, dimension: int) -> None:
    for array in shape.children(Shape.ELEMENTS) or [shape]:
        sizes = array.numbers(Shape.DIMENSIONS)
        order = array.child(Shape.LAYOUT).numbers(Layout.MINOR_TO_MAJOR)
        if 0 not in sizes and any(sizes[outer] > 1 for outer in order[order.index(dimension) + 1 :]):
            raise Unsupported(f"its dimension {dimension} is not the outermost in memory")


def read_request(
    instruction: Message, devices: tuple[int, ...], computations: Mapping[int, Message]
) -> Request:
    """`devices` has the id of each partition's device."""
    opcode = instruction.blob(Instruction.OPCODE)
    if opcode not in _HANDLERS:
        raise Unsupported(f"there is no handler for {opcode.decode()}")
    if opcode == b"all-to-all" and Instruction.DIMENSIONS in instruction:
        raise Unsupported("it splits one array, instead of taking one for each peer")
    if opcode in (b"all-gather", b"reduce-scatter", b"ragged-all-to-all"):
        _check_outermost(
            instruction.child(Instruction.SHAPE), sum(instruction.numbers(Instruction.DIMENSIONS))
        )

    attributes = _partners(instruction.only(*_PARTNER_FIELDS), devices)
    attributes += b", arrays = %d" % len(instruction.numbers(Instruction.OPERANDS))
    for reducer in instruction.numbers(Instruction.CALLEES):
        attributes += b", reduction = %d" % _reduction(computations[reducer])
    return Request(_HANDLERS[opcode], attributes)
