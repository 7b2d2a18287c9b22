"""Model-checks slots.pml with spin, which must also find each fault that the model can be given."""

import re

import pytest

from support.commands import ROOT, run

MODEL = ROOT / "tests/model/slots.pml"
STUCK = "gone[0]"

# What the broken assertion mentions.
MUTATIONS = {
    "RING_EARLY": STUCK,
    "NO_SECOND_LOOK": STUCK,
    "SLEEP_ON_STALE": STUCK,
    "SILENT_FAILURE": STUCK,
    "ONE_SLOT": "slots[",
    "ONE_STAGING": "staging[",
    "NO_LAST_LOOK": "faulted",
    "NO_LIVENESS": STUCK,
    "NO_CHECK_AFTER": "read_garbage",
    "NO_CLOSING": "read_garbage",
    "EAGER_LEADER": "slots[",
}


@pytest.fixture(scope="module")
def verify(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spin")
    run("spin", "-a", MODEL, cwd=folder)
    # Partial-order reduction is unsound with `provided`.
    run("cc", "-O1", "-w", "-DSAFETY", "-DNOFAIR", "-DNOREDUCE", "-o", "pan", "pan.c", cwd=folder)
    # A killed rank never reaches its end, so the model looks for deadlocks itself (-E).
    return lambda mutation, teams: (
        run(
            "./pan", "-E", "-n", "-w22", variables={"MUTATION": mutation, "TEAMS": int(teams)}, cwd=folder
        ).stdout
    )


@pytest.mark.parametrize("teams", [False, True])
def test_the_protocol_holds_in_every_state(verify, teams):
    report = verify(0, teams)
    assert "errors: 0" in report
    assert "Search not completed" not in report
    assert "max search depth too small" not in report


@pytest.mark.parametrize(("name", "words"), MUTATIONS.items())
def test_a_mutation_is_caught(verify, name, words):
    number = re.search(rf"^#define {name} (\d+)", MODEL.read_text(), re.MULTILINE)[1]
    assert words in re.search(r"assertion violated.*|$", verify(number, teams=name == "EAGER_LEADER"))[0]
