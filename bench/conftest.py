import pytest

from .table import show_ratio, show_time

ROWS = []


@pytest.fixture
def report():
    return ROWS.append


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(
        "\n| workload | fastreg | rival | its time | ratio | target |\n|---|---|---|---|---|---|"
    )
    for name, ours, rival, theirs, must in ROWS:
        if theirs is None:
            terminalreporter.write_line(f"| {name} | {show_time(ours)} | {rival} | | | |")
            continue
        ratio = theirs / ours
        verdict = "" if must is None else f"{show_ratio(must)}" + ("" if ratio >= must else " **missed**")
        terminalreporter.write_line(
            f"| {name} | {show_time(ours)} | {rival} | {show_time(theirs)} | {show_ratio(ratio)} | {verdict} |"
        )
