"""A sample of the tests across hosts, on the current release of UCX. The rest run on the system's."""

import re

import pytest

from support.commands import run


@pytest.fixture
def variables(build):
    # conda-forge's build cannot be kept from patching the C library in any other way.
    return {
        "LD_LIBRARY_PATH": build / "frameworks/openmpi/lib",
        "UCX_MEM_EVENTS": "no",
        "COTERIE_TRANSPORT": "ucx",
    }


def test_it_is_the_one_that_is_loaded(variables):
    assert re.search(r"UCX 1\.22\.\d+ in .*/openmpi/lib/", run("coterie", "info", variables=variables).stdout)


@pytest.mark.parametrize(
    "command",
    [
        "hosts_guest_test",
        "hosts_layouts_test *rank_0",
        "comm_guest_test the_process_keeps* ucx",
        "comm_guest_test *child* tiered_ucx",
        "comm_mismatch_test * tiered_ucx",
        "comm_transfer_test blocking_calls* ucx",
        "chaos 30 3 hosts",
    ],
)
def test_it_passes(variables, command):
    result = run(*command.split(), variables=variables)
    assert re.search(r"PASSED +\] [1-9]", result.stderr)
