"""Each feature agrees with the CPU or is refused by name. `test_on_the_simulator` runs these without a card."""

from types import SimpleNamespace

import numpy as np
import pytest
from references.curves import START, X, decay, decays
from references.device import assert_agree, on_gpu, to_device, to_host
from scipy.integrate import cumulative_trapezoid, odeint

import fastreg as fr

pytestmark = [on_gpu, pytest.mark.filterwarnings("ignore::fastreg.FitWarning")]


@pytest.fixture(params=[np.asarray, to_device], ids=["host", "device"])
def place(request):
    return request.param


def fetch(values):
    return values if isinstance(values, np.ndarray) else to_host(values)


def test_a_mask_is_refused():
    y, valid = to_device(decays(2)), to_device(np.arange(48).reshape(2, 24) != 3)
    masked, unmasked = (
        SimpleNamespace(__cuda_array_interface__=y.__cuda_array_interface__ | {"mask": mask}) for mask in (valid, None)
    )
    for call in (
        lambda: fr.fit(decay, X, masked, START),
        lambda: fr.fit(decay, {"t": masked}, y, START),
        lambda: fr.ols(X, y, weights=masked),
    ):
        with pytest.raises(ValueError, match="mask of missing values"):
            call()
    assert to_host(fr.ols(X, unmasked).ok).all()


def test_a_runaway_is_marked(place):
    y = np.stack([2 * X + 0.1 * X**2, 3 * X / (1 + X) + 0.01 * np.sin(9 * X)])
    with pytest.warns(fr.FitWarning, match="DIVERGED"):
        gpu = fr.fit(lambda x, a, b: a * x / (b + x), X, place(y), [1, 1], search="local", device="cuda")
    cpu = fr.fit(lambda x, a, b: a * x / (b + x), X, y, [1, 1], search="local")
    assert list(fetch(gpu.status)) == [fr.Status.DIVERGED, fr.Status.OK]
    assert cpu.diverging.any()
    np.testing.assert_array_equal(fetch(gpu.diverging), cpu.diverging)
    np.testing.assert_allclose(fetch(gpu.stderr), cpu.stderr, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "y", "start", "options"),
    [
        (decay, decays(2), [80, 1, 5], {"bounds": {"a": (0, 90)}}),
        (lambda x, a, b: a * x + b, np.r_[0, 0, 0, np.arange(21.0)][None], [1, 1], {"loss": "poisson"}),
    ],
    ids=["bound", "zero mean"],
)
def test_errors_beside_a_limit(place, model, y, start, options):
    gpu, cpu = fr.fit(model, X, place(y), start, device="cuda", **options), fr.fit(model, X, y, start, **options)
    assert cpu.at_bound.any()
    np.testing.assert_array_equal(fetch(gpu.at_bound), cpu.at_bound)
    for name in ("status", "params", "stderr", "cov"):
        np.testing.assert_allclose(fetch(getattr(gpu, name)), getattr(cpu, name), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    ("model", "x", "shape", "options"),
    [
        (lambda x, a, b, c: decay(x, a, b, c) if b > 0 else decay(x, a, -b, c), X, (24,), {}),
        (lambda x, a, b, c: abs(a / (1 + 1j * b * x)) + c, X, (24,), {}),
        (lambda x, a, b, c: decay(x["t"], a, b, c), {"t": X}, (24,), {}),
        (decay, X.reshape(4, 6), (4, 6), {"axis": (1, 2)}),
    ],
    ids=["branch", "complex inside", "dict", "image"],
)
def test_other_forms_of_model(place, model, x, shape, options):
    y = decays(2).reshape(2, *shape)
    gpu = fr.fit(model, x, place(y), START, device="cuda", **options)
    assert_agree(gpu, fr.fit(model, x, y, START, **options), 1e-5, fetch)


def test_dates(place):
    dates, y = np.arange("2020-01-01", "2020-01-25", dtype="M8[D]"), decays(2)
    for job in (fr.ols, lambda x, y, **options: fr.fit(decay, x, y, [90, 0.2, 10], **options)):
        gpu, cpu = job(place(dates), place(y), time_unit="D", device="cuda"), job(dates, y, time_unit="D")
        assert_agree(gpu, cpu, 1e-5, fetch)
        np.testing.assert_allclose(gpu.predict(dates[3:]), cpu.predict(dates[3:]), rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (lambda x, a, b, c: np.convolve(decay(x, a, b, c), [0.2, 0.6, 0.2], "same"), "convolution"),
        (lambda x, a, b, c: cumulative_trapezoid(decay(x, a, b, c), x, initial=0), "integral"),
        (lambda x, a, b, c: a * np.interp(b * x, X, np.exp(-X)) + c, "interpolation"),
        (lambda x, a, b, c: odeint(lambda u, t: -b * u, [a], x)[:, 0] + c, "ODE"),
    ],
)
def test_whole_curve_models_are_refused(place, model, name):
    with pytest.raises(ValueError, match=f"{name}.* CPU only"):
        fr.fit(model, X, place(decays(2)), START, device="cuda")


def test_other_features_are_refused(place):
    y = place(decays(2))
    with pytest.raises(ValueError, match=r"complex.* CPU only"):
        fr.fit(lambda x, a, b: a / (1 + 1j * b * x), X, place(3 / (1 + 2j * X)), [2, 1], device="cuda")
    with pytest.raises(ValueError, match=r"shared.* CPU only"):
        fr.fit(decay, X, y, START, shared="b", device="cuda")
    with pytest.raises(ValueError, match=r"HAC.* CPU only"):
        fr.ols(X, y, cov="HAC", lags=2, device="cuda")
    with pytest.raises(ValueError, match=r"cluster.* CPU only"):
        fr.ols(X, y, cluster=place(np.arange(24) % 4), device="cuda")
