"""The benchmarks run, and leads are worked out as the docs say. No time is judged here."""

import re
from xml.etree import ElementTree

import pytest

import chart
import steps
import tables
from compare import NARROW, OPERATIONS, facts_in
from support.commands import ROOT, run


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


def test_steps_are_timed_for_each_cell(lineup):
    cells = ["8:0", "100000:20"]
    output = run("coterie", "run", "-n", 3, "steps_coterie", lineup, 1, "unpinned", 0.01, *cells).stdout
    assert re.findall(r"^cell (\S+) [1-9]", output, re.MULTILINE) == cells


@pytest.mark.slow
def test_the_racers_for_mpi_build_and_run(build, lineup, tmp_path):
    """On the Open MPI of the tests, in place of the one that `make compare` installs."""
    peer = tmp_path / "peers/openmpi"
    peer.parent.mkdir()
    peer.symlink_to(build / "frameworks/openmpi")
    run("cmake", "-GNinja", "-S", ROOT, "-B", tmp_path, "-DBUILD_TESTING=OFF", "-DCOTERIE_WERROR=ON")
    run("cmake", "--build", tmp_path, "--target", "race_openmpi", "steps_openmpi")
    launcher = [peer / "bin/mpirun", "--allow-run-as-root", "--host", "localhost:2", "--bind-to", "none"]
    launcher += ["--mca", "pml", "ob1", "--mca", "btl", "self,sm", "-n", 2]
    cells = [f"{operation}:1000" for operation in OPERATIONS]
    output = run(*launcher, tmp_path / "bin/race_openmpi", lineup, "malloc", "crowded", 0, *cells).stdout
    assert output.count("cell ") == len(cells)
    lineup.write_bytes(b"")
    output = run(*launcher, tmp_path / "bin/steps_openmpi", lineup, 1, "unpinned", 0.01, "8:0").stdout
    assert re.search(r"^cell 8:0 [1-9]", output, re.MULTILINE)


def test_the_lead_in_steps_is_over_each_cells_fastest_peer():
    idle, busy = ((True, load, (8, 50)) for load in steps.LOADS[:2])
    times = {"Coterie": {idle: 100, busy: 200}, "A": {idle: 800, busy: 900}, "B": {idle: 1000, busy: 100}}
    wanted = "lead 2.00x** over 2 cells; the worst is pinned, one busy loop, 8 B after 50 µs, 0.50x"
    assert wanted in steps.report(times)


def test_the_thread_benchmark_reports_each_size():
    output = run("coterie", "run", "-n", 2, "threads_coterie", 1, 2).stdout
    assert re.findall(r"^(\d) MiB: [1-9]", output, re.MULTILINE) == ["1", "2"]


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


@pytest.mark.parametrize(
    ("program", "operations"), [("race_floor", OPERATIONS), ("race_coterie", NARROW)], ids=["floor", "narrow"]
)
@pytest.mark.parametrize("memory", ["malloc", "symmetric"])
def test_two_ranks_get_right_results(lineup, program, operations, memory):
    cells = [f"{operation}:{size}" for size in (8, 1000, 300_000) for operation in operations]
    output = run("coterie", "run", "-n", 2, program, lineup, memory, "crowded", 0, *cells).stdout
    assert output.count("cell ") == len(cells)


def test_the_floor_is_no_peer():
    cell = ("permute", 8)
    report = tables.report({"Ours": {cell: 150}}, {"A": {cell: 300}}, {"Floor": {cell: 100}})
    assert "Ours: lead 2.00x" in report
    assert re.search(r"Over the floor.*\n.*\n\| 8 B +\| +1.50 \|", report)


def test_the_chart_puts_a_greater_lead_higher_and_keeps_text_as_text():
    drawn = chart.draw("a <b> & c", {"Ours": {("permute", 8): 4.0, ("permute", 1024): 1.0}})
    picture = ElementTree.fromstring(drawn)
    assert "a <b> & c" in picture.itertext()
    (_, fourfold), (_, equal) = (point.split(",") for point in picture[-1].get("points").split())
    assert (float(fourfold), float(equal)) == (chart.TOP, chart.TOP + chart.HEIGHT)
