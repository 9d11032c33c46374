"""Many responses on one small design, against a least-squares fit of every subset and against the search."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastreg as fr
from fastreg.linear import shared
from fastreg.selection.screening import FEWEST_RESPONSES

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.fixture(autouse=True, scope="module")
def screen_small_batches_too():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared, "SETUP_COST", 0)
        yield


def responses(seed, p, correlation=0.0, noise=1.0, n=30):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.standard_normal((n, p)) + np.sqrt(correlation) * rng.standard_normal((n, 1))
    coefficients = rng.standard_normal((FEWEST_RESPONSES + 5, p)) * (rng.random((FEWEST_RESPONSES + 5, p)) < 0.4)
    return X * 10.0 ** rng.integers(-3, 4, p), coefficients @ X.T + noise * rng.standard_normal((len(coefficients), n))


def assert_equals_the_search(X, y, **options):
    batch = fr.best_subsets(X, y, **options)
    halves = [fr.best_subsets(X, half, **options) for half in np.array_split(y, 2)]  # too few to screen
    for name in ("masks", "rss", "cp", "status", "proven"):
        expected = np.concatenate([getattr(half, name) for half in halves])
        np.testing.assert_allclose(getattr(batch, name), expected, rtol=1e-9, atol=1e-9, err_msg=name)
    return batch.nodes == 2 ** X.shape[1]


@given(st.integers(0, 2**32 - 1), st.integers(1, 9), st.sampled_from([0, 0.9, 0.999]), st.sampled_from([0.05, 1]))
def test_against_every_subset(seed, p, correlation, noise):
    X, y = responses(seed, p, correlation, noise)
    found, centred, rss = fr.best_subsets(X, y), (X - X.mean(axis=0)) / X.std(axis=0), []
    masks, y = np.array(list(itertools.product((False, True), repeat=p))), y - y.mean(axis=1, keepdims=True)
    for mask in masks:
        q = np.linalg.qr(centred[:, mask])[0]
        rss.append(np.square(y - y @ q @ q.T).sum(axis=1))
    for size in range(p + 1):
        candidates = np.where(masks.sum(axis=1, keepdims=True) == size, rss, np.inf)
        np.testing.assert_array_equal(found.masks[:, size], masks[candidates.argmin(axis=0)])
        np.testing.assert_allclose(found.rss[:, size], candidates.min(axis=0), rtol=1e-9)


@pytest.mark.parametrize("p", [3, 8, 15])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_size": 2, "intercept": False},
        {"weights": np.arange(30.0)},
        *({"criterion": criterion} for criterion in ("bic", "cp", "adj_r2", 3.5)),
        {"criterion": "cp", "variance": 2.0, "max_size": 3},
    ],
    ids=lambda options: "-".join(map(str, options.values()))[:20],
)
def test_options_agree_with_the_search(p, options):
    assert assert_equals_the_search(*responses(1, p, 0.3), **options).mean() > 0.9


def test_ties_perfect_fits_and_bad_responses_are_left_to_the_search():
    X = np.tile(list(itertools.product((-1.0, 1.0), repeat=4)), (2, 1))
    y = np.random.default_rng(0).standard_normal((FEWEST_RESPONSES + 5, 32))
    y[0], y[1], y[2], y[3, 4], y[4, 0] = X.sum(axis=1) + X.prod(axis=1), X[:, 2], 7.0, np.nan, np.inf
    screened = assert_equals_the_search(X, y)
    assert not screened[:5].any()
    assert screened[5:].mean() > 0.9


def test_a_dependent_design_is_left_to_the_search():
    X, y = responses(2, 8)
    X[:, 5] = X[:, 1] - X[:, 2]
    assert not assert_equals_the_search(X, y).any()


def test_threads_change_no_bit():
    X, y = responses(3, 12)
    y = np.tile(y, (60, 1))
    one, three = (fr.best_subsets(X, y, threads=threads).rss for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    np.testing.assert_array_equal(one[:105], one[-105:])
