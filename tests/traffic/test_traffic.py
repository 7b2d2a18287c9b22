"""What a rank reads in a call grows far slower than the ranks. Nothing is timed."""

import pytest

from count_traffic import count

LARGE = 1 << 18


def test_the_meter_agrees_with_a_count_by_hand(build):
    counted = count(build, 4, "malloc", (8, 1024))
    assert counted["all_reduce", 8].most_lines == 3
    assert counted["permute", 1024].most_lines == 3 + 1024 // 64
    assert counted["permute", 1024].most_bytes == 2 * 1024


def test_small_calls_among_256_ranks(build):
    counted = count(build, 256, "malloc", (8,))
    assert counted["all_reduce", 8].mean_lines < 3
    assert counted["all_reduce", 8].most_lines <= 64
    assert max(each.most_lines for each in counted.values()) <= 96


@pytest.mark.parametrize("memory", ["malloc", "symmetric"])
def test_large_calls_read_little_more_than_they_need(build, memory):
    for (operation, _), counted in count(build, 64, memory, (LARGE,)).items():
        needed = 2 * LARGE if operation == "all_reduce" else LARGE
        assert 0.9 * needed < counted.most_lines * 64 < 1.1 * needed, operation
        assert counted.most_bytes <= needed + LARGE, operation
