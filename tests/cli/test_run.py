"""`coterie run`: what ranks start with, and how jobs end."""

import os
import signal
import sys
from pathlib import Path

import pytest

from support.commands import eventually, run


def job(size, script, *options):
    return ["coterie", "run", "-n", size, *options, "sh", "-c", script]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_ranks_know_their_place():
    lines = run(*job(3, "echo $COTERIE_RANK $COTERIE_SIZE")).stdout.splitlines()
    assert sorted(lines) == ["0 3", "1 3", "2 3"]


@pytest.mark.parametrize(
    ("given", "seen"), [({}, "1"), ({"COTERIE_JAX": ""}, "1"), ({"COTERIE_JAX": "0"}, "0")]
)
def test_jax_is_on_unless_turned_off(given, seen):
    assert run(*job(1, "echo $COTERIE_JAX"), variables=given).stdout.split() == [seen]


def test_each_job_has_a_fresh_token():
    first, second = (
        set(run(*job(2, "echo $COTERIE_TOKEN"), variables={"COTERIE_TOKEN": "old"}).stdout.split())
        for _ in "12"
    )
    assert len(first) == len(second) == 1
    assert first != second
    assert len(first.pop()) >= 32


def test_options_after_the_program_are_its_own():
    assert (
        run("coterie", "run", "-n1", "printf", "%s|", "-n", "--help", "a b", "").stdout == "-n|--help|a b||"
    )


def test_only_rank_0_reads_the_input():
    result = run(*job(3, 'echo "$COTERIE_RANK:$(cat)"'), input="hello")
    assert sorted(result.stdout.split()) == ["0:hello", "1:", "2:"]


def test_ranks_inherit_no_trace_of_the_launcher():
    script = "ls /proc/$$/fd; ulimit -n; exec grep -E 'Sig(Blk|Ign)' /proc/self/status"
    lowered = ["prlimit", "--nofile=100:"]
    assert run(*lowered, *job(1, script)).stdout == run(*lowered, "sh", "-c", script).stdout


def cpus_of_ranks(size, *options):
    code = "import os; print(*os.sched_getaffinity(0))"
    lines = run("coterie", "run", "-n", size, *options, sys.executable, "-c", code).stdout.splitlines()
    return [set(map(int, line.split())) for line in lines]


def test_cpus_are_shared_out_when_there_are_enough():
    allowed = os.sched_getaffinity(0)
    shares = cpus_of_ranks(min(2, len(allowed)))
    assert sorted(cpu for share in shares for cpu in share) == sorted(allowed)
    assert cpus_of_ranks(2, "--no-pin") == [allowed] * 2
    assert cpus_of_ranks(len(allowed) + 1) == [allowed] * (len(allowed) + 1)


def test_hundreds_of_ranks_fit_in_1024_descriptors():
    result = run("prlimit", "--nofile=1024:1024", *job(400, "echo $COTERIE_RANK"))
    assert sorted(map(int, result.stdout.split())) == list(range(400))


def test_too_few_descriptors_are_named():
    assert "ulimit -n" in run("prlimit", "--nofile=32:32", *job(40, "exec sleep 600"), status=1).stderr


@pytest.mark.parametrize(("program", "status"), [("no-such-program", 127), (__file__, 126)])
def test_a_program_that_cannot_run_is_named_once(program, status):
    assert run("coterie", "run", "-n", 4, program, status=status).stderr.count(f"cannot run '{program}'") == 1


@pytest.mark.parametrize(
    ("failure", "status", "words"),
    [("exit 7", 7, "exited with status 7"), ("kill -9 $$", 137, "by signal 9")],
)
def test_the_first_failure_ends_the_job(failure, status, words):
    stderr = run(*job(3, f"[ $COTERIE_RANK = 1 ] && {failure}; exec sleep 600"), status=status).stderr
    (line,) = stderr.splitlines()
    assert "rank 1 " in line
    assert words in line


def test_survivors_have_time_to_speak(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    script = "if [ $COTERIE_RANK = 1 ]; then exec 3>fifo; exit 3; fi; cat fifo; sleep 0.1; echo lost; exit 1"
    assert run(*job(2, script), status=3, cwd=tmp_path).stdout == "lost\n"


def test_ranks_that_ignore_sigterm_are_killed():
    run(*job(2, "trap '' TERM; [ $COTERIE_RANK = 1 ] && exit 5; sleep 600"), status=5)


def test_keep_going_lets_the_others_finish():
    script = "[ $COTERIE_RANK = 1 ] && exit 4; sleep 0.8; echo done; exit 9"
    result = run(*job(2, script, "--keep-going"), status=4)
    assert result.stdout == "done\n"
    assert len(result.stderr.splitlines()) == 2


def test_statuses_survive_an_ignored_sigchld():
    run(*job(2, "exit 6"), status=6, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))


@pytest.mark.parametrize("name", ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2"])
def test_signals_reach_every_rank(start, name):
    number = signal.Signals[f"SIG{name}"]
    script = f"trap 'echo got; exit' {name}; echo ready; while sleep 0.02; do :; done"
    launcher = start(*job(2, script), preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert [launcher.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    launcher.send_signal(number)
    assert launcher.communicate()[0] == "got\n" * 2


@pytest.mark.parametrize("ending", ["exit", "term", "kill", "kill group", "kill keeper"])
def test_no_orphan_is_left(start, ending):
    script = "sleep 600 & child=$!; echo $PPID $$ $child $(setsid sleep 600 >/dev/null & echo $!)"
    launcher = start(*job(2, script + ("" if ending == "exit" else "; wait")), start_new_session=True)
    pids = [int(pid) for _ in range(2) for pid in launcher.stdout.readline().split()]
    assert len(pids) == 8
    if ending == "exit":
        assert launcher.wait() == 0
    elif ending == "term":
        launcher.terminate()
        assert launcher.wait() == 128 + signal.SIGTERM
    else:
        assert all(map(alive, pids))
        victim = {"kill": launcher.pid, "kill group": -launcher.pid, "kill keeper": pids[0]}[ending]
        os.kill(victim, signal.SIGKILL)
        eventually(lambda: not any(map(alive, pids)))
    assert not any(map(alive, pids))


def test_a_stopped_neighbour_is_not_hung_up_on(start):
    """A new session's process group is orphaned, as a daemon's is."""
    script = """
        sleep 600 >/dev/null 2>&1 & kill -STOP $!
        until grep -q "T (stopped)" /proc/$!/status; do sleep 0.01; done
        coterie run -n 2 sleep 0.2
        sleep 0.1; grep State /proc/$!/status; kill -KILL $!
    """
    shell = start("sh", "-c", script, start_new_session=True)
    assert "T (stopped)" in shell.communicate()[0]
