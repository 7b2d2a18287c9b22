"""`coterie hlo list`."""

import re

import pytest

from support.commands import ROOT, run

DATA = ROOT / "tests/hlo"
DUMPS = sorted(DATA.glob("conformance/dumps/*.hlo"))


def rows(path):
    lines = run("coterie", "hlo", "list", "--tsv", path).stdout.splitlines()[1:]
    return [" ".join(line.split("\t")[1:]) for line in lines]


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_a_dump_gives_its_table_however_it_was_saved(dump, tmp_path):
    table = dump.with_suffix(".tsv").read_text()
    assert run("coterie", "hlo", "list", dump, "--tsv").stdout == table
    assert run("coterie", "hlo", "list", "/dev/stdin", "--tsv", input=dump.read_text()).stdout == table
    saved = dump.read_text().rstrip().replace("  ", "\t").replace("\n", " // it's {\r\n")
    (tmp_path / "saved.hlo").write_bytes(saved.encode("utf-8-sig"))
    assert run("coterie", "hlo", "list", tmp_path / "saved.hlo", "--tsv").stdout == table


@pytest.mark.parametrize("stage", ["before", "dumped", "after"])
def test_trip_counts_are_found_at_every_stage(stage):
    assert rows(DATA / f"jax/nested_scan_{stage}.hlo") == ["collective-permute 64 8 15", "all-reduce 64 2 5"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("narrow_types", ["all-gather 16 4 1"] * 3),
        ("exchange", ["all-to-all 64 4 1", "reduce-scatter 64 2 1"]),
        ("ragged", ["ragged-all-to-all 64 4 1"]),
        ("pbroadcast", ["collective-broadcast 64 4 1"]),
        ("sendrecv", ["send 64 6 1", "recv 64 6 1"]),
    ],
)
def test_programs_before_optimization(name, expected):
    assert rows(DATA / f"jax/{name}_before.hlo") == expected


def test_counts_that_depend_on_the_data_are_marked():
    assert all(row.endswith(" unknown") for row in rows(DATA / "jax/branches_after.hlo"))
    table = run("coterie", "hlo", "list", DATA / "jax/branches_after.hlo").stdout
    assert re.search(r"106 +psum.12 +all-reduce +64 +4 +0 to 1 +devices \{0,1,2,3\} \{4,5,6,7\}\n", table)
    assert "at least 1 execution, 4 bytes" in table


def test_a_fault_is_one_bare_line():
    path = DATA / "conformance/invalid/replica_in_two_groups.hlo"
    result = run("coterie", "hlo", "list", path, status=1)
    assert (result.stdout, result.stderr) == ("", f"{path}:11:49: replica 1 is in two groups\n")


def test_what_is_no_module_is_refused(tmp_path):
    with (tmp_path / "huge").open("w") as huge:
        huge.truncate(2**30 + 1)
    for path, words in [
        (tmp_path / "huge", "over the limit of 1073741824 bytes"),
        ("/dev/zero", "/dev/zero:1:1: a NUL byte"),
        (tmp_path / "absent", "No such file"),
        (tmp_path, "Is a directory"),
    ]:
        assert words in run("coterie", "hlo", "list", path, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "an action is missing"),
        ("show", "unknown action 'show'"),
        ("list --tsv", "FILE is missing"),
        ("list a b", "unexpected argument 'b'"),
        ("list a --csv", "unknown option '--csv'"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    assert words in run("coterie", "hlo", *arguments.split(), status=2).stderr


def test_the_benchmarks_modules_are_sound():
    assert len(run("hlo_read_coterie", 0.1).stdout.splitlines()) == 10
