"""Forms that XLA's schema allows, but that JAX does not produce at will."""

import pytest

from coterie.jax._collectives import Unsupported
from coterie.jax._groups import read_groups
from coterie.jax._rewrite import rewrite
from coterie.jax._wire import Message, bytes_field, number_field, numbers_field


def mesh_groups(sizes, axes, order=b""):
    mesh = b"".join(bytes_field(1, number_field(2, size)) for size in sizes) + order
    parts = [
        number_field(1, index)
        + (bytes_field(2, number_field(1, part[0]) + number_field(2, part[1])) if part else b"")
        for index, *part in axes
    ]
    return bytes_field(93, bytes_field(1, mesh) + b"".join(bytes_field(2, part) for part in parts))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            bytes_field(87, b"".join(bytes_field(1, numbers_field(1, ids)) for ids in ([300, 0], [1]))),
            [[300, 0], [1]],
        ),
        (
            bytes_field(92, number_field(2, 3) + numbers_field(3, [3, 2]) + numbers_field(4, [1, 0])),
            [[0, 2, 4], [1, 3, 5]],
        ),
        (mesh_groups([2, 3], [[0]]), [[0, 3], [1, 4], [2, 5]]),
        (mesh_groups([2, 3], [[1], [0]]), [[0, 3, 1, 4, 2, 5]]),
        (mesh_groups([8], [[0, 2, 2]]), [[0, 2], [1, 3], [4, 6], [5, 7]]),
        (mesh_groups([2, 2], [[1]], numbers_field(2, [3, 1, 0, 2])), [[3, 1], [0, 2]]),
        (
            mesh_groups([2, 2], [[1]], bytes_field(3, numbers_field(1, [2, 2]) + numbers_field(2, [1, 0]))),
            [[0, 2], [1, 3]],
        ),
    ],
)
def test_groups(fields, expected):
    assert read_groups(Message(fields)) == expected


def test_fields_of_every_wire_type_pass_through():
    kept = b"\x09" + bytes(8) + b"\x15" + bytes(4) + number_field(300, 2**63) + bytes_field(4, bytes(200))
    message = Message(kept + number_field(5, 1))
    assert (message.without(5), message.number(300), message.number(6)) == (kept, 2**63, 0)


@pytest.mark.parametrize(
    "data", [b"\x08", b"\x08" + 11 * b"\x80", b"\x0a\x02a", b"\x09abc", b"\x0b", b"\x80"]
)
def test_a_malformed_message_is_refused(data):
    message = Message(data)
    for read in (
        message.number,
        message.numbers,
        message.blobs,
        message.child,
        message.children,
        message.only,
    ):
        with pytest.raises(ValueError, match="malformed"):
            read(1)


def module(opcode, more=b"", replicas=1, name=b"jit_f"):
    """Two partitions, and one instruction of shape f32[2,2]{1,0}."""
    shape = number_field(2, 11) + numbers_field(3, [2, 2]) + bytes_field(5, numbers_field(1, [1, 0]))
    instruction = (
        bytes_field(1, b"it") + bytes_field(2, opcode) + bytes_field(3, shape) + number_field(26, 1) + more
    )
    assignment = number_field(1, replicas) + b"".join(bytes_field(3, numbers_field(1, [id])) for id in (0, 1))
    return bytes_field(1, name) + bytes_field(3, bytes_field(2, instruction)) + bytes_field(15, assignment)


@pytest.mark.parametrize(
    ("serialized", "cause"),
    [
        (module(b"all-reduce-start"), "there is no handler for all-reduce-start"),
        (module(b"brand-new", mesh_groups([2], [[0]])), "there is no handler for brand-new"),
        (module(b"all-gather", numbers_field(14, [1])), "its dimension 1 is not the outermost"),
        (module(b"all-to-all", numbers_field(14, [0])), "it splits one array"),
        (module(b"all-reduce", numbers_field(38, [0])), "it reduces with all-reduce"),
        (
            module(b"all-gather", replicas=2),
            "the module is not assigned to the devices of exactly one replica",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_collective_is_left_in(serialized, cause):
    with pytest.raises(Unsupported, match=f"Coterie cannot run %it of jit_f: {cause}"):
        rewrite(serialized, {0: 0, 1: 1})


def test_a_module_without_collectives_is_left_alone():
    assert rewrite(module(b"negate"), {0: 0, 1: 1}) is None


def test_a_name_stays_text():
    assert rb'title = "%it of a\22\2C b\5C"' in rewrite(module(b"all-gather", name=b'a", b\\'), {0: 0, 1: 1})
