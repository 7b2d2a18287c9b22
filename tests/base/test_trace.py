"""The files that COTERIE_TRACE asks for."""

import itertools
import json
import signal
import sys

import pytest

from support.commands import ROOT, run


def after_set_up(events):
    spans = (event for event in events if event["ph"] == "X")
    return list(itertools.dropwhile(lambda span: span["name"] == "wait", spans))


@pytest.fixture
def trace(build, tmp_path):
    """Runs a scenario of traced_rank.py, and returns its result and the spans of each file."""

    def traced(scenario, *launcher, **options):
        rank = [sys.executable, ROOT / "tests/base/traced_rank.py", build / "lib/libcoterie.so", scenario]
        result = run(*launcher, *rank, variables={"COTERIE_TRACE": "new folder"}, cwd=tmp_path, **options)
        files = [json.loads(path.read_text("utf-8")) for path in sorted((tmp_path / "new folder").iterdir())]
        return result, [after_set_up(events) for events in files]

    return traced


def end(span):
    return span["ts"] + span["dur"]


def test_ranks_share_one_clock_and_waits_stand_apart(trace):
    result, files = trace("late", "coterie", "run", "-n", 2)
    calls = [next(span for span in spans if span["name"] == "all_reduce") for spans in files]
    assert calls[0]["pid"] != calls[1]["pid"]
    for rank, before, after in map(json.loads, result.stdout.splitlines()):
        assert calls[rank]["args"]["detail"] == f"rank {rank} of 2, call 2: all_reduce(f32[4], sum)"
        assert before / 1000 <= calls[rank]["ts"] <= end(calls[rank]) <= after / 1000
    early, late = sorted(range(2), key=lambda rank: calls[rank]["ts"])
    (wait,) = (span for span in files[early] if span["cat"] == "wait" and span["ts"] >= calls[early]["ts"])
    assert wait["tid"] == calls[early]["tid"]
    assert calls[late]["ts"] <= end(wait) <= end(calls[early])


def test_hostile_labels_stay_text(trace):
    valid = ['"},{"ph":"X","x":"\\', "line\nbreak\t\x01\x7f", "%s%n%999d", "é漢😀\u2028", "</script>"]
    broken = [b"\xff\xfe", b"cut \xe6\xbc", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"]
    long = ["😀" * 5000, '"' * 5000, "a" + "漢" * 5000]
    labels = [label.encode() for label in valid + long] + broken
    _, (spans,) = trace("labels", input="\n".join(label.hex() for label in labels))
    names = [span["name"] for span in spans]
    assert len(names) == len(labels)
    assert names[: len(valid)] == valid
    for label, name in zip(long, names[len(valid) :], strict=False):
        assert len(name) > 50
        assert label.startswith(name)
    assert [name.replace("\ufffd", "") for name in names[-len(broken) :]] == ["", "cut ", "", "", ""]


def test_a_failure_is_written_before_the_rank_can_be_killed(trace):
    _, ((span,),) = trace("abort_and_die", status=-signal.SIGKILL)
    assert span["args"]["detail"].endswith("barrier() failed: rank 0 aborted the communicator")


def test_neither_a_fork_nor_a_change_of_folder_disturbs_the_file(trace):
    _, (spans,) = trace("fork")
    assert [span["name"] for span in spans] == ["barrier", "barrier"]


def test_a_long_trace_loses_nothing(trace):
    _, (spans,) = trace("many")
    assert [span["args"]["detail"] for span in spans] == [
        f"rank 0 of 1, call {number}: barrier()" for number in range(1, 10_001)
    ]


def test_a_file_size_limit_ends_the_trace_but_not_the_job(trace):
    result, (spans,) = trace("many_under_a_size_limit")
    assert 0 < len(spans) < 10_000
    assert result.stderr.count("tracing stops") == 1
