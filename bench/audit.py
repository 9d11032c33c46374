"""Prints the reliability of `fit` beside SciPy's, and the coverage of its intervals: `python -m bench.audit [fits]`."""

import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import fastreg as fr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from references import interval_audit, mgh_problems, solver_audit
from references.field_models import MODELS


def audit_case(case, fit_count):
    """Return rows of flags: fit is best, TRF is best, fit is OK at a point that TRF improves, fit was restarted."""
    problems = solver_audit.generate_problems(*case, fit_count, seed=2)
    fits, trf_rss = solver_audit.fit_problems(problems), solver_audit.solve_with_trf(problems, problems.starts)
    from_truth = solver_audit.solve_with_trf(problems, problems.truth, x_scale="jac")
    best_rss = 1.01 * np.fmin.reduce([fits.rss, trf_rss, from_truth])
    return [fits.rss <= best_rss, trf_rss <= best_rss, solver_audit.find_false_minima(problems, fits), fits.restarted]


def print_solver_audit(fit_count):
    cases = itertools.product(MODELS, solver_audit.START_KINDS, solver_audit.BOUND_KINDS)
    flags = {case: audit_case(case, fit_count) for case in cases}

    def collect(label):
        return np.hstack([rows for case, rows in flags.items() if label in (*case, "all")])

    print(f"{len(MODELS)} models, {collect('all').shape[1]:,} fits\n")
    print("| fits | `fit` at the best minimum | TRF | false `OK` | restarted |\n|---|---|---|---|---|")
    weakest = sorted(MODELS, key=lambda name: collect(name)[0].mean())[:3]
    for label in ("all", *solver_audit.START_KINDS, *solver_audit.BOUND_KINDS, *weakest):
        ours, theirs, is_false, restarted = collect(label)
        print(f"| {label} | {ours.mean():.1%} | {theirs.mean():.1%} | {is_false.sum()} | {restarted.mean():.1%} |")
    behind = {name: counts for name in MODELS if (counts := collect(name)[:2].sum(axis=1))[0] < counts[1]}
    print(f"\nModels on which TRF is at the best minimum more often: {behind or 'none'}")


def print_mgh_audit():
    ours = theirs = 0
    for problem, factor in itertools.product(mgh_problems.make_problems().values(), mgh_problems.START_FACTORS):
        function, x, y, start = *problem[:3], mgh_problems.scale_start(problem.start, factor)
        ours += mgh_problems.is_solved(problem, fr.fit(function, x, y, start).rss)
        if np.isfinite(np.sum(function(x, *start) ** 2)):
            trf = least_squares(lambda params, f=function, x=x, y=y: f(x, *params) - y, start)
            theirs += mgh_problems.is_solved(problem, 2 * trf.cost)
    print(f"\nMoré-Garbow-Hillstrom runs solved, of 45: fit {ours}, TRF {theirs}")


def print_interval_audit():
    print("\n| 95% interval of a lifetime | coverage |\n|---|---|")
    for kind, method in itertools.product(("bound", "low counts"), ("wald", "profile")):
        print(f"| {kind}, {method} | {interval_audit.measure_single_coverage(kind, method, 2000):.1%} |")
    for noise in (1, 2):
        print(f"| shared, noise {noise} x amplitude | {interval_audit.measure_shared_coverage(noise, 2000):.1%} |")
    print(f"| shared, 10 counts a curve | {interval_audit.measure_shared_coverage_of_counts(10, 200):.1%} |")
    heights = interval_audit.compute_profile_heights(2000)
    print(f"\nEnds of EC50 profile intervals inside the brute-force one: {np.sum(heights < 0.99)} of {len(heights):,}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_solver_audit(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
    print_mgh_audit()
    print_interval_audit()
