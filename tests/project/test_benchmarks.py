"""The benchmarks run, and leads are worked out as the docs say. No time is judged here."""

import pytest

import tables
from compare import OPERATIONS, facts_in
from support.commands import run


@pytest.fixture
def lineup(tmp_path):
    (tmp_path / "lineup").touch()
    return tmp_path / "lineup"


@pytest.mark.parametrize("memory", ["malloc", "symmetric"])
def test_the_race_reports_every_cell(lineup, memory):
    cells = [f"{operation}:{size}" for size in (8, 100_000) for operation in OPERATIONS]
    output = run("coterie", "run", "-n", 3, "race_coterie", lineup, memory, "crowded", 0, *cells).stdout
    assert [":".join(line.split()[1:3]) for line in output.splitlines() if line.startswith("cell")] == cells


def test_the_race_notices_a_wrong_result(build, lineup):
    command = [
        "coterie",
        "run",
        "-n",
        2,
        "race_coterie",
        lineup,
        "malloc",
        "crowded",
        0,
        "reduce_scatter:4096",
    ]
    result = run(*command, variables={"LD_PRELOAD": build / "lib/libcorrupt.so"}, status=1)
    assert "reduce_scatter of 512 elements is wrong on rank 1" in result.stderr


def test_the_set_up_benchmark_reports_its_figures(lineup):
    facts = facts_in(run("coterie", "run", "-n", 2, "setup_coterie", lineup).stdout)
    assert {name for name, value in facts.items() if float(value) > 0} == {
        "first",
        "later",
        "mapped",
        "resident",
    }


def test_the_lead_is_a_geometric_mean_over_each_cells_fastest_peer():
    small, large = ("permute", 8), ("permute", 1024)
    peers = {"A": {small: 800, large: 900}, "B": {small: 1000, large: 100}}
    report = tables.report({"Ours": {small: 100, large: 200}}, peers)
    assert "lead 2.00x** over 2 cells; the worst is permute of 1 KiB, 0.50x" in report


def test_the_program_benchmark_reports_each_pattern_at_three_sizes():
    assert len(run("program_coterie", 1000).stdout.splitlines()) == 1 + 5 * 3
