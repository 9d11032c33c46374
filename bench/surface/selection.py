"""Selection, beside leaps and scikit-learn."""

import itertools
from functools import partial

import numpy as np
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression

import fastreg as fr
from fastreg.sklearn import BestSubsetRegressor, StepwiseRegressor

from ..selection import leaps
from ..table import Rival, Workload
from .linear import STACK, TALL, TINY, size
from .tasks import Looped, task

SEARCHES = TINY | size(1, 100, 12) | TALL | size(1, 300, 26) | size(20_000, 60, 8, True) | size(2000, 200, 20, True)
PATHS = TINY | TALL | size(1, 2000, 300) | size(20_000, 60, 8, shared=True)


def versus_leaps(name, sizes, ours, method="exhaustive", compared=True, searches=1, max_size=None):
    """`searches` is how many leaps would make for each fit."""
    for label, (make, fits) in sizes.items():
        run = partial(leaps, max_size=max_size, method=method, responses=min(fits, 100), repeats=3 if fits > 1 else 10)
        rival = Rival(run, None, min(100 / fits, 1) / searches, times_itself=True, compared=compared)
        yield Workload(f"{name}: {label}", make, ours, {"leaps": rival}, 1e-6)


def masks_for(data):
    return np.array(list(itertools.islice(itertools.product((True, False), repeat=data.X.shape[-1]), 8)))


def score_each(data):
    return [np.linalg.lstsq(data.full[:, np.r_[True, mask]], data.y)[1][0] for mask in masks_for(data)]


def sequential(data):
    rows = np.arange(len(data.y))
    selector = SequentialFeatureSelector(LinearRegression(), n_features_to_select=2, cv=[(rows, rows)])
    return selector.fit(data.X, data.y).get_support()


SMALL = size(1, 100, 12)

WORKLOADS = [
    *versus_leaps("best_subsets", SEARCHES, lambda d: fr.best_subsets(d.X, d.y, threads=1).rss),
    *versus_leaps(
        "best_subsets, BIC, refit",
        SEARCHES,
        lambda d: fr.best_subsets(d.X, d.y, criterion="bic", threads=1).refit().params,
        compared=False,
    ),
    *versus_leaps("stepwise", PATHS, lambda d: fr.stepwise(d.X, d.y, threads=1).mask, "forward", False),
    *versus_leaps(
        "stepwise, backward",
        PATHS,
        lambda d: fr.stepwise(d.X, d.y, direction="backward", threads=1).mask,
        "backward",
        False,
    ),
    *versus_leaps(
        "cross_validate_size",
        SMALL,
        lambda d: fr.cross_validate_size(d.X, d.y, threads=1).mse,
        "folds",
        False,
    ),
    *versus_leaps(
        "bootstrap_inclusion",
        SMALL,
        lambda d: fr.bootstrap_inclusion(d.X, d.y, threads=1).frequency,
        compared=False,
        searches=200,
    ),
    *task(
        "score_subsets, eight",
        TINY | TALL | STACK,
        lambda d: fr.score_subsets(d.X, d.y, masks_for(d), threads=1).rss,
        {"lstsq": Looped(score_each)},
    ),
    *task(
        "BestSubsetRegressor",
        SMALL | TALL,
        lambda d: BestSubsetRegressor(2, threads=1).fit(d.X, d.y).get_support(),
        {"SequentialFeatureSelector": sequential},
        compared=False,
    ),
    *task(
        "StepwiseRegressor",
        SMALL | TALL,
        lambda d: StepwiseRegressor("forward", alpha_enter=1, max_size=2, threads=1).fit(d.X, d.y).get_support(),
        {"SequentialFeatureSelector": sequential},
    ),
]
