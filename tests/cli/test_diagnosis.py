"""`coterie info`, `coterie status` and `coterie trace`."""

import json
import signal

import pytest

from support.commands import run


def test_info_names_the_backend_and_the_instruction_set():
    text = run("coterie", "info", variables={"COTERIE_ISA": "scalar"}).stdout
    assert "shm" in text
    assert "scalar" in text


def test_status_shows_a_running_job(start):
    job = start("coterie", "bench", "--op", "barrier,all_reduce", "--iterations", 10_000, "--sizes", "1,64M")
    while not job.stdout.readline().startswith("barrier"):
        assert job.poll() is None
    text = run("coterie", "status", job.pid).stdout
    assert "rank 0" in text
    assert "rank 1" in text
    job.terminate()
    assert job.wait() == 128 + signal.SIGTERM


def test_status_of_a_process_with_no_communicator(start):
    idle = start("sleep", 600)
    assert str(idle.pid) in run("coterie", "status", idle.pid, status=1).stderr


def merged(folder):
    return json.loads(run("coterie", "trace", folder).stdout)


def test_a_jobs_traces_are_merged(tmp_path):
    options = ["--op", "permute", "--sizes", 8, "--iterations", 1]
    run("coterie", "bench", *options, variables={"COTERIE_TRACE": tmp_path})
    separate = [json.loads(path.read_text()) for path in tmp_path.iterdir()]
    events = merged(tmp_path)
    assert len(events) == sum(map(len, separate))
    assert len({(event["pid"], event["tid"]) for event in events if "permute" in event["name"]}) == 2


def test_a_trace_cut_anywhere_keeps_its_whole_events(tmp_path):
    first, second = {"name": 'a}"\\', "args": {"b": 1}}, {"c": {}}
    whole = f"[\n{json.dumps(first)}\n,{json.dumps(second)}\n]\n"
    (tmp_path / "coterie-2.json").write_text('[\n{"last": 1}\n]\n')
    (tmp_path / "other.json").write_text("not a trace")
    for length in range(len(whole) + 1):
        (tmp_path / "coterie-1.json").write_text(whole[:length])
        kept = [event for event in (first, second) if json.dumps(event) in whole[:length]]
        assert merged(tmp_path) == [*kept, {"last": 1}]


@pytest.mark.parametrize("line", ["garbage", '{"cut": ', "{} {}"])
def test_a_damaged_trace_is_named(tmp_path, line):
    (tmp_path / "coterie-1.json").write_text(f"[\n{line}\n]\n")
    assert "coterie-1.json, line 2" in run("coterie", "trace", tmp_path, status=1).stderr


def test_a_folder_without_traces_is_named(tmp_path):
    assert "COTERIE_TRACE" in run("coterie", "trace", tmp_path, status=1).stderr
    assert "No such file" in run("coterie", "trace", tmp_path / "none", status=1).stderr
