"""Help, version and the messages for bad arguments."""

import re
import shlex

import pytest

from support.commands import ROOT, run


def test_every_command_and_option_has_help_and_docs():
    commands = re.findall(r"^  (\w+) ", run("coterie", "--help").stdout, re.MULTILINE)
    assert {"run", "bench", "info", "status", "trace"} <= set(commands)
    for command in commands:
        docs = (ROOT / ("docs/hlo.md" if command == "hlo" else "docs/cli.md")).read_text()
        text = run("coterie", command, "--help").stdout
        assert text.startswith(f"Usage: coterie {command}")
        for words in [f"coterie {command}", *re.findall(r"--[a-z-]+", text)]:
            assert words in docs


def test_the_version_is_the_headers():
    numbers = re.findall(r"#define COT_VERSION_\w+ (\d+)", (ROOT / "include/coterie/api.h").read_text())
    assert run("coterie", "--version").stdout == f"coterie {'.'.join(numbers)}\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "a command is missing"),
        ("walk", "unknown command 'walk'"),
        ("run true", "-n is missing"),
        ("run -n", "-n needs a value"),
        ("run -n 2", "the program to run is missing"),
        ("run -n 2 --fast true", "unknown option '--fast'"),
        *(
            (f"run -n '{n}' true", f"1 to 4096, not '{n}'")
            for n in ["0", "-1", "2x", "1.5", "", "4294967298"]
        ),
        ("bench --op sum", "'sum' is not one of all, barrier"),
        ("bench --dtype f32,", "'' is not one of"),
        ("bench --sizes 1.5M", "'1.5M' is not a size"),
        ("bench --sizes -8", "'-8' is not a size"),
        ("bench --sizes 99999999999999999999G", "is over 1024G"),
        ("bench --sizes " + ",".join(["8"] * 65), "at most 64"),
        ("bench --memory gpu", "'gpu' is neither"),
        ("bench --op all_reduce --reduction xor", "xor"),
        ("bench all_reduce", "unexpected argument 'all_reduce'"),
        ("info now", "unexpected argument 'now'"),
        ("status", "PID is missing"),
        ("status me", "not 'me'"),
        ("trace", "FOLDER is missing"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    result = run("coterie", *shlex.split(arguments), status=2)
    assert words in result.stderr
    assert result.stdout == ""
