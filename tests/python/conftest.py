import pytest

import coterie
from python.ranks import join


@pytest.fixture
def alone():
    with coterie.Comm(1, 0) as comm:
        yield comm


@pytest.fixture
def pair():
    first, second = join(2)
    with first, second:
        yield first, second


@pytest.fixture
def trio():
    first, second, third = join(3)
    with first, second, third:
        yield first, second, third
