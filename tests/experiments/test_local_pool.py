"""Real worker processes."""

import time

import pytest

from berus.experiments.pool import Done, Failed, LocalPool


@pytest.mark.parametrize(("divisor", "ending"), [(1, Done), (0, Failed)])
def test_all_that_a_task_printed_is_echoed_before_its_end_is_reported(divisor, ending):
    def task(report_progress):
        print("first\n\nunfinished", end="")
        return 1 / divisor

    lines = []

    def slow_echo(line):
        time.sleep(0.05)
        lines.append(line)

    with LocalPool(1, slow_echo) as pool:
        seen = [(type(event), lines.copy()) for _, event in pool.run([task, task])]
    printed = ["first", "", "unfinished"]
    assert seen == [(ending, printed), (ending, printed * 2)]
    assert lines == printed * 2
