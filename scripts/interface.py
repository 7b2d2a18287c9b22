"""Describes the public headers as a compiled program sees them, one fact to a line.

`include/interface.txt` holds the lines that have been released: it may gain lines, but never lose one.
"""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

INCLUDE = Path(__file__).resolve().parents[1] / "include"

# These may grow although they do not open with their size, since only the library makes them.
LIBRARY_OWNED = {"cot_hlo_collective", "cot_thunk_call"}


def clang(include: Path, *options: object, source: str = "") -> str:
    command = ["clang-14", "-std=c11", f"-I{include}", "-xc", "-", *map(str, options)]
    source = f"#include <coterie/coterie.h>\n{source}"
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def statement(words: str, number: str | None = None) -> str:
    if number is None:
        return f'puts("{words}");'
    return f'printf("{words}\\n", (long double)({number}));'


def struct_statements(name: str, fields: list[dict[str, Any]]) -> Iterator[str]:
    for field in fields:
        words = f"field {name}.{field['name']}: {field['type']['qualType']} at %.0Lf"
        yield statement(words, f"offsetof({name}, {field['name']})")
    if fields[0]["name"] == "struct_size":
        # A later field must not fall into padding, which older callers count but need not have cleared.
        last = fields[-1]["name"]
        end = f"offsetof({name}, {last}) + sizeof(({name} *)0)->{last}"
        yield f'_Static_assert(sizeof({name}) == {end}, "{name} ends in padding");'
    elif name not in LIBRARY_OWNED:
        yield statement(f"struct {name}: %.0Lf bytes", f"sizeof({name})")


def statements(include: Path) -> Iterator[str]:
    """C statements that print the facts."""
    for name in re.findall(r"^#define (COT_\w+) ", clang(include, "-E", "-dM"), re.MULTILINE):
        if not name.startswith(("COT_API", "COT_VERSION_")):
            yield statement(f"constant {name}: %.0Lf", name)
    nodes = json.loads(clang(include, "-fsyntax-only", "-Xclang", "-ast-dump=json"))["inner"]
    for before, node in pairwise(nodes):
        name = node.get("name", "")
        if not name.startswith("cot_") or node["kind"] == "RecordDecl":
            continue
        # An enum or a struct comes just before the typedef that names it.
        members = [
            part for part in before.get("inner", []) if part["kind"] in ("EnumConstantDecl", "FieldDecl")
        ]
        if node["kind"] == "FunctionDecl":
            yield statement(f"function {name}: {node['type']['qualType']}")
        elif not members:
            yield statement(f"type {name}: {node['type']['qualType']}")
        elif before["kind"] == "EnumDecl":
            yield from (statement(f"enum {name}.{part['name']}: %.0Lf", part["name"]) for part in members)
        else:
            yield from struct_statements(name, members)


def describe(include: Path = INCLUDE) -> list[str]:
    source = "#include <stdio.h>\nint main(void) {\n" + "\n".join(statements(include)) + "\n}\n"
    with tempfile.TemporaryDirectory() as folder:
        clang(include, "-o", f"{folder}/describe", source=source)
        lines = subprocess.check_output(f"{folder}/describe", text=True).replace("_Bool", "bool").splitlines()
    return sorted(lines, key=lambda line: re.split("[.:]", line)[0])


if __name__ == "__main__":
    print("\n".join(describe()))
