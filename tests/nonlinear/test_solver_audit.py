"""The solver against SciPy's TRF on generated problems. `python -m bench.audit` runs the same at a larger size."""

import itertools

import numpy as np
import pytest
from references import mgh_problems
from references.solver_audit import (
    BOUND_KINDS,
    START_KINDS,
    find_false_minima,
    fit_problems,
    generate_problems,
    solve_with_trf,
)

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore")

QUICK_MODELS = "Voigt", "rotated Gaussian", "IVIM", "hyperbola", "Gaussian-damped cosine", "biexponential", "oral dose"


@pytest.mark.parametrize("name", QUICK_MODELS)
def test_fit_reaches_best_minimum_as_often_as_trf_and_ok_is_a_minimum(name):
    ours, theirs = [], []
    for start_kind, bound_kind in itertools.product(START_KINDS, BOUND_KINDS):
        problems = generate_problems(name, start_kind, bound_kind, fit_count=4, seed=1)
        fits, trf_rss = fit_problems(problems), solve_with_trf(problems, problems.starts)
        best_rss = 1.01 * np.fmin.reduce([fits.rss, trf_rss, solve_with_trf(problems, problems.truth)])
        ours.append(fits.rss <= best_rss)
        theirs.append(trf_rss <= best_rss)
        assert not find_false_minima(problems, fits).any(), (start_kind, bound_kind)
        assert not ((fits.status == fr.Status.DIVERGED) & (bound_kind == "box")).any()
    assert np.mean(ours) >= max(np.mean(theirs), 0.95)


@pytest.mark.parametrize("name", QUICK_MODELS)
def test_auto_search_keeps_converged_fits_and_local_search_never_restarts(name):
    for start_kind in START_KINDS:
        problems = generate_problems(name, start_kind, "non-negative", fit_count=8)
        local, auto = (fit_problems(problems, search=search) for search in ("local", "auto"))
        assert not local.restarted.any()
        np.testing.assert_array_equal(auto.params[~auto.restarted], local.params[~auto.restarted])
        assert (auto.rss[auto.restarted] < local.rss[auto.restarted]).all()
        assert not (auto.restarted & local.ok & (local.r2 > 0.5)).any()


def test_at_least_forty_mgh_runs_are_solved_and_none_of_those_diverges():
    solved = [
        fit
        for problem in mgh_problems.make_problems().values()
        for factor in mgh_problems.START_FACTORS
        for fit in [fr.fit(problem.function, problem.x, problem.y, mgh_problems.scale_start(problem.start, factor))]
        if mgh_problems.is_solved(problem, fit.rss)
    ]
    assert len(solved) >= 40 and all(fit.status != fr.Status.DIVERGED for fit in solved)
