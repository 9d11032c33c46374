"""Times every workload and its rivals back to back, and checks that they agree. The least time counts."""

import timeit

import numpy as np
import pytest

from . import gpu, linear, nonlinear, selection, shared, whole_curve
from .table import rounds_for, time_rival

WORKLOADS = [
    *nonlinear.WORKLOADS,
    *whole_curve.WORKLOADS,
    *shared.WORKLOADS,
    *linear.WORKLOADS,
    *selection.WORKLOADS,
    *gpu.WORKLOADS,
]


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_speed(workload, benchmark, report):
    data = workload.make()
    started = timeit.default_timer()
    ours = np.asarray(workload.ours(data))  # which may compile
    slow = timeit.default_timer() - started > 2
    rounds = 1 if slow and workload.remark else rounds_for(timeit.timeit(lambda: workload.ours(data), number=1))
    benchmark.pedantic(workload.ours, (data,), rounds=rounds)
    seconds = benchmark.stats.stats.min
    if workload.remark:
        report((workload.name, seconds, workload.remark(data, seconds), None, None))
    for name, rival in workload.rivals.items():
        answer, theirs = time_rival(rival, data)
        workload.check(ours, answer, name)
        benchmark.extra_info[name] = theirs
        report((workload.name, seconds, name, theirs, rival.must))
