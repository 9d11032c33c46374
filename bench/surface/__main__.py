"""`python -m bench.surface [pattern]` prints each row as it is timed, and then the table, worst ratio first."""

import re
import statistics
import sys
import warnings

from ..table import least_time, show_ratio, show_time, time_rival
from . import linear, nonlinear, real_data, selection, ways_in

BUDGET = 0.2  # seconds for each side of a row


def measure(workload):
    """The ratio to the fastest rival, our time, and the row."""
    data, times = workload.make(), {}
    workload.ours(data)  # which may compile
    ours, seconds = least_time(workload.ours, data, BUDGET)
    for name, rival in workload.rivals.items():
        answer, times[name] = time_rival(rival, data, BUDGET)
        workload.check(ours, answer, name)
    name = min(times, key=times.get)
    ratio = times[name] / seconds
    row = f"| {workload.name} | {show_time(seconds)} | {name} | {show_time(times[name])} | {show_ratio(ratio)} |"
    print(row, file=sys.stderr)
    return ratio, seconds, row


warnings.simplefilter("ignore")
workloads = [row for module in (linear, nonlinear, selection, ways_in, real_data) for row in module.WORKLOADS]
rows = [measure(workload) for workload in workloads if re.search("|".join(sys.argv[1:]), workload.name)]
print("| workload | fastreg | fastest peer | its time | ratio |\n|---|---|---|---|---|")
print("\n".join(row for _, _, row in sorted(rows)))
print("\n| fastreg takes | rows | slower than the peer | median ratio |\n|---|---|---|---|")
for label, is_brief in (("under 1 ms", True), ("1 ms or more", False)):
    if ratios := [ratio for ratio, seconds, _ in rows if (seconds < 1e-3) == is_brief]:
        slower = sum(ratio < 1 for ratio in ratios)
        print(f"| {label} | {len(ratios)} | {slower} | {show_ratio(statistics.median(ratios))} |")
