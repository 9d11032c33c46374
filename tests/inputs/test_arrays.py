"""Arrays as users hold them give the float64 answer and are left untouched."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

rng = np.random.default_rng(0)
N = 24
T = np.arange(1.0, N + 1)
X = rng.integers(0, 50, (N, 3)).astype(float)
Y = np.round(200 * np.exp(-T / 8) + 20 + 2 * rng.normal(size=(3, 4, N)))
W = rng.integers(1, 4, N).astype(float)


def decay(t, a, tau, c):
    return a * np.exp(-t / tau) + c


JOBS = {
    "ols": lambda X, t, y, **options: fr.ols(X, y, **options).params,
    "polyfit": lambda X, t, y, **options: fr.polyfit(t, y, 2, **options).params,
    "rolling_ols": lambda X, t, y, **options: fr.rolling_ols(X, y, 12, min_obs=8, **options).params,
    "ridge": lambda X, t, y, **options: fr.ridge(X, y, 1.0, **options).params,
    "fit": lambda X, t, y, **options: fr.fit(decay, t, y, [150, 5, 10], **options).params,
    "best_subsets": lambda X, t, y, **options: fr.best_subsets(X, y, **options).rss,
    "stepwise": lambda X, t, y, **options: fr.stepwise(X, y, **options).rss,
}
every_job = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def unaligned(values):
    return np.frombuffer(b"\0" + values.tobytes(), offset=1).reshape(values.shape)


FORMS = {
    "float16": lambda v: v.astype(np.float16),
    "float32": lambda v: v.astype(np.float32),
    "longdouble": lambda v: v.astype(np.longdouble),
    "uint16": lambda v: v.astype(np.uint16),
    "big-endian": lambda v: v.astype(">f8"),
    "objects": lambda v: v.astype(object),
    "fortran": np.asfortranarray,
    "strided": lambda v: v.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda v: np.flip(np.flip(v).copy()),
    "read-only": read_only,
    "unaligned": unaligned,
    "masked": np.ma.masked_array,
    "lists": np.ndarray.tolist,
}


@every_job
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_float64_answer_and_is_untouched(job, form):
    for y in (Y, Y[0, 0]):
        given = [form(values) for values in (X, T, y, W)]
        assert_allclose(job(*given[:3], weights=given[3]), job(X, T, y, weights=W), rtol=1e-9)
        for after, before in zip(given, (X, T, y, W), strict=True):
            assert_array_equal(after, before)


def test_booleans_are_zeros_and_ones():
    x, y, weights = X > 25, Y > 60, W > 1
    assert_array_equal(fr.ols(x, y, weights=weights).params, fr.ols(x * 1.0, y * 1.0, weights=weights * 1.0).params)


@every_job
def test_masked_points_are_left_out_like_nan(job):
    masked = [np.ma.masked_array(values.astype(np.int16)) for values in (X, T, Y, W)]
    masked[0][20, 1] = masked[1][20] = masked[2][1, 2, 15] = masked[3][22] = np.ma.masked
    holed = [np.ma.filled(values.astype(float), np.nan) for values in masked]
    assert_allclose(job(*masked[:3], weights=masked[3]), job(*holed[:3], weights=holed[3]), rtol=1e-9)


@every_job
def test_a_memory_mapped_stack(job, tmp_path):
    np.save(tmp_path / "stack.npy", np.moveaxis(Y, -1, 0).astype(np.uint16, order="C"))
    assert_allclose(job(X, T, np.load(tmp_path / "stack.npy", mmap_mode="r"), axis=0), job(X, T, Y), rtol=1e-9)


@every_job
@pytest.mark.parametrize("axis", [0, 1, 2, -2, np.int64(-3)])
def test_any_axis_may_hold_the_observations(job, axis):
    weights = W * (1 + Y % 2)
    y, moved_weights = (np.moveaxis(values, -1, axis).copy() for values in (Y, weights))
    assert_allclose(job(X, T, y, weights=moved_weights, axis=axis), job(X, T, Y, weights=weights), rtol=1e-9)


def test_fitted_values_are_arranged_as_y_was():
    y = np.moveaxis(Y, -1, 1)
    result = fr.ols(X, y, axis=1)
    assert_allclose(result.fitted() + result.residuals(), y)


def test_many_designs_for_one_response_keep_its_axis():
    designs = X + rng.normal(size=(2, 4, N, 3))
    result = fr.ols(designs, Y[0].T, axis=0, weights=np.tile(W, (4, 1)).T)
    assert_allclose(result.params[1, 2], fr.ols(designs[1, 2], Y[0, 2], weights=W).params)
    assert result.fitted().shape == (2, N, 4)


@every_job
def test_an_empty_batch_gives_empty_results(job):
    assert job(X, T, Y[:0]).shape == (0, *job(X, T, Y).shape[1:])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fr.ols(X, Y[0].T), ValueError, r"\(24, 3\).*\(24, 4\).*axis=0"),
        (lambda: fr.ols(X, Y[0, 0, :, None]), ValueError, "axis=0.*y as one dimension"),
        (lambda: fr.ols(X.T, Y[0, 0]), ValueError, r"\(3, 24\).*X\.T"),
        (lambda: fr.ols(Y[0], Y[0]), ValueError, r"X\[\.\.\., None\]"),
        (lambda: fr.ols(np.ones((5, N, 2)), Y[0]), ValueError, r"\(\*batch, n, p\)"),
        (lambda: fr.ols(X, Y, axis=3), ValueError, r"axis=3.*\(3, 4, 24\)"),
        (lambda: fr.ols(X, Y, axis="time"), ValueError, "axis='time'"),
        (lambda: fr.ols(X, Y, weights=W[1:]), ValueError, r"weights has shape \(23,\)"),
        (lambda: fr.ols(X, Y, weights=-W), ValueError, "negative"),
        (lambda: fr.polyfit(T, np.moveaxis(Y, -1, 0), 1), ValueError, "axis=0"),
        (lambda: fr.ols(X, [[1, 2], [3]]), ValueError, "ragged"),
        (lambda: fr.ols(X, 1.0), ValueError, "not one number"),
        (lambda: fr.ols(X), TypeError, "y is missing"),
        (lambda: fr.ols(X, Y + 0j), TypeError, "y holds complex"),
        (lambda: fr.ols(T.astype("M8[D]"), Y), TypeError, "X holds dates"),
        (lambda: fr.ols(X.astype(str), Y), TypeError, "X holds text"),
        (lambda: fr.ols("a", "b"), TypeError, "data="),
    ],
)
def test_bad_arrays_are_refused_with_the_fix(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_number_too_large_for_float64_is_a_status():
    y = Y[0, 0].astype(np.longdouble)
    y[0] = np.finfo(np.longdouble).max
    with pytest.warns(fr.FitWarning):
        assert fr.ols(X, y).status == fr.Status.NONFINITE


def test_a_pickle_carries_the_estimates_but_not_large_inputs():
    result = fr.ols(*(rng.normal(size=(2, 100_000))))
    stored = pickle.dumps(result)
    assert len(stored) < 10_000
    assert_array_equal(pickle.loads(stored).params, result.params)
    with pytest.raises(ValueError, match="does not hold them"):
        pickle.loads(stored).residuals()
