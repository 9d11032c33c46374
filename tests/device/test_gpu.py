"""The GPU path. Without a card it runs on Numba's simulator, which is the portable source on plain Python scalars."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
from references.curves import START, X, decay, decays, nist_problems, untraceable
from references.device import HAS_CARD, SIMULATED, assert_agree, on_gpu, to_device, to_host
from references.published import ROOT, digits, nist

import fastreg as fr
from fastreg.device import running, streams
from fastreg.inputs.resident import DeviceArray

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.mark.skipif(SIMULATED, reason="this is the simulator")
def test_on_the_simulator():
    """Numba reads the variable once, so the simulator needs a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).parent]
    run = subprocess.run(command, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) >= 20


@pytest.fixture
def copied_to_host(monkeypatch):
    """The size of each array that is read back from the device."""
    sizes, copy = [], DeviceArray.to_host
    monkeypatch.setattr(DeviceArray, "to_host", lambda self: sizes.append(self.size) or copy(self))
    return sizes


def untidy_curves():
    y = decays(6).round()
    y[0, 3], y[1], y[2, 0] = np.nan, np.nan, np.inf
    return y


@on_gpu
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sigma": np.linspace(1, 2, 24)},
        {"bounds": {"a": (0, np.linspace(90, 110, 6))}},
        {"fixed": {"c": np.arange(6.0) + 8}},
        {"starts": [[1, 9, 1]], "method": "gn"},
        {"loss": "poisson"},
        *({"loss": loss, "loss_scale": 2} for loss in ("huber", "soft_l1")),
        {"loss": "cauchy"},
        {"precision": "single"},
    ],
    ids=str,
)
def test_fit_agrees_with_the_cpu(options):
    gpu, cpu = (fr.fit(decay, X, untidy_curves(), START, device=where, **options) for where in ("cuda", "cpu"))
    assert_agree(gpu, cpu, 2e-3 if "precision" in options else 1e-6)
    np.testing.assert_allclose(gpu.residuals(), cpu.residuals(), atol=0.01)


@on_gpu
def test_a_poisson_fit_is_not_trapped_at_a_mean_of_zero():
    counts = np.r_[0, np.random.default_rng(0).poisson(X[1:] + 2)]
    gpu = fr.fit(lambda x, a, b: a * x + b, X, counts, [1, 0], loss="poisson", device="cuda")
    assert_agree(gpu, fr.fit(lambda x, a, b: a * x + b, X, counts, [1, 2], loss="poisson"), 1e-5)


@on_gpu
def test_host_arrays_stream_in_their_own_dtype(monkeypatch):
    monkeypatch.setattr(running, "STREAMED_WIDTH", 5000)  # about four fits to a chunk
    sent, send = [], streams.Stream.send
    monkeypatch.setattr(
        streams.Stream,
        "send",
        lambda self, name, values: sent.append((name, (a := send(self, name, values)).dtype)) or a,
    )
    stack, x = decays(12).astype(np.uint16).T.reshape(24, 3, 4), np.where(np.arange(24) == 5, np.nan, X)
    assert_agree(*(fr.fit(decay, x, stack, START, axis=0, device=where) for where in ("cuda", "cpu")))
    assert sent.count(("y", np.uint16)) >= 3


@on_gpu
def test_self_starting_models_and_groups():
    x, y, labels = np.tile(X, 3), decays(3).ravel(), np.repeat([2, 0, 1], 24)
    assert_agree(
        *(fr.fit(fr.models.exponential_decay, x[5:], y[5:], by=labels[5:], device=where) for where in ("cuda", "cpu"))
    )


def everywhere(place, value):
    """`value` with `place` applied to each array in it."""
    if isinstance(value, dict):
        return {name: everywhere(place, item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(everywhere(place, item) for item in value)
    return place(value) if isinstance(value, np.ndarray) else value


PER_FIT = np.linspace(0.9, 1.1, 30).reshape(5, 6)


@on_gpu
@pytest.mark.parametrize(
    "options",
    [
        {"sigma": np.linspace(1, 2, 24)},
        {"weights": PER_FIT[None].astype(np.float32)},
        {"fixed": {"c": 10 * PER_FIT}},
        {"fixed": {"c": 10}, "bounds": {"a": (0, 100 * PER_FIT)}},
        {"p0": {"a": 90 * PER_FIT, "b": 1, "c": PER_FIT.astype(int)}, "starts": [np.array([1.0, 9, 1])]},
        {"loss": "poisson"},
        {"loss": "huber"},
        {"loss": "soft_l1", "loss_scale": 2 * PER_FIT},
    ],
    ids=lambda options: ", ".join(options),
)
def test_device_arrays_stay_on_the_device(options, copied_to_host):
    x = X[:, None, None] * PER_FIT
    y = decay(x, 100, 1, 10) + np.random.default_rng(0).standard_normal(x.shape)
    x[3, 0, 1] = y[4, 2, 2] = np.nan
    inputs = {"x": x, "y": y.astype(np.float32), "p0": np.tile(START, (5, 6, 1))} | options
    cpu, gpu = (fr.fit(decay, **everywhere(place, inputs), axis=0) for place in (np.asarray, to_device))
    on_device = gpu.params, gpu.stderr, gpu.rss, gpu.status, gpu.n_obs, gpu.ok, gpu["c"]
    assert max(copied_to_host) <= 3 * len(X)  # three fits' values, to validate the trace
    assert PER_FIT.size not in copied_to_host or options.get("loss") == "huber"  # whose retried fits' statuses are read
    assert_agree(gpu, cpu, 1e-5, to_host)
    assert [to_host(values).dtype for values in on_device[3:6]] == [cpu.status.dtype, cpu.n_obs.dtype, bool]
    for name in ("ok", "r2", "at_bound"):
        np.testing.assert_allclose(to_host(getattr(gpu, name)), getattr(cpu, name), rtol=1e-6)
    np.testing.assert_allclose(to_host(gpu["c"]), cpu["c"], rtol=1e-5)
    np.testing.assert_allclose(gpu.residuals(), cpu.residuals(), atol=1e-4)
    np.testing.assert_allclose(gpu.predict_interval(X[:2], "mean"), cpu.predict_interval(X[:2], "mean"), rtol=1e-5)


@on_gpu
def test_several_variables_and_a_zero_dose_on_the_device():
    def model(x, top, half, slope):
        return top / (1 + np.exp(slope * (np.log(half) - np.log(x[0])))) + x[1]

    rng = np.random.default_rng(0)
    x = (np.r_[0, np.geomspace(0.1, 10, 11)] * [[1], [2], [3]]).astype(np.float32), rng.integers(0, 3, (3, 12))
    with np.errstate(divide="ignore"):
        y = model(x, 10, 1, 1.5) + 0.1 * rng.standard_normal((3, 12))
    x[0][2, 5] = np.inf
    gpu, cpu = (fr.fit(model, everywhere(place, x), y, [9, 2, 1]) for place in (to_device, np.asarray))
    assert_agree(gpu, cpu, fetch=to_host)
    assert list(cpu.ok) == [True, True, False]


@on_gpu
def test_device_arrays_in_chunks_and_with_a_start_function(monkeypatch):
    monkeypatch.setattr(running, "STREAMED_WIDTH", 2000)
    monkeypatch.setattr(running, "RESIDENT_WIDTH", 10_000)
    y, fixed = decays(5), {"offset": np.linspace(9, 11, 5)}
    for options in ({}, {"p0": [90, 1], "fixed": fixed, "loss": "cauchy"}):
        gpu = fr.fit(fr.models.exponential_decay, to_device(X), to_device(y), **everywhere(to_device, options))
        assert_agree(gpu, fr.fit(fr.models.exponential_decay, X, y, **options), 1e-5, to_host)


@on_gpu
def test_values_on_the_device_are_checked():
    y, one_bad = to_device(decays(3)), np.array([1.0, -1, 1])
    with pytest.raises(ValueError, match="must not be negative"):
        fr.fit(decay, X, y, START, weights=to_device(one_bad[:, None] * np.ones(24)))
    with pytest.raises(ValueError, match="must not be above the high one"):
        fr.fit(decay, X, y, START, bounds={"b": (0, to_device(one_bad))})
    with pytest.raises(ValueError, match="must be positive"):
        fr.fit(decay, X, y, START, loss="huber", loss_scale=to_device(one_bad))
    with pytest.raises(ValueError, match="on the host it need not be"):
        fr.fit(lambda x, a: a * x.mean(), to_device(X * one_bad[:, None]), y, [1])
    with pytest.raises(ValueError, match="cannot be flattened"):
        fr.ols(X, to_device(np.ones((2, 24, 3))), axis=1)
    with pytest.raises(ValueError, match="host"):
        fr.ols(X, to_device(X), by=np.arange(24) % 2)
    with pytest.raises(TypeError, match="complex"):
        fr.ols(X, to_device(X + 0j))
    with pytest.raises(TypeError, match="on the GPU"):
        fr.polyfit(X, y, 2)
    with pytest.raises(ValueError, match="on GPU 7"):
        fr.ols(X, SimpleNamespace(**vars(y), device=SimpleNamespace(index=7)))


@on_gpu
def test_broadcast_unsigned_and_empty_values():
    """On a card, each of these takes a path in the compiler that the usual arrays do not."""
    y, offsets = decays(4) + 190, np.full(4, 200, np.uint8)
    start = [to_device(np.array(90.0)), 1.0]
    gpu = fr.fit(decay, X, to_device(y), start, fixed={"c": to_device(offsets)}, weights=to_device(np.array(2.0)))
    assert_agree(gpu, fr.fit(decay, X, y, [90, 1], fixed={"c": offsets}, weights=2), fetch=to_host)
    assert_agree(fr.ols(np.empty((24, 0)), y, device="cuda"), fr.ols(np.empty((24, 0)), y))
    assert fr.fit(decay, X, to_device(y[:0]), START, fixed={"c": 1}).params.shape == (0, 3)


@on_gpu
@pytest.mark.parametrize("cov", ["classic", "HC3"])
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("resident", [True, False])
def test_ols_agrees_with_the_cpu(shared, resident, cov, copied_to_host):
    rng = np.random.default_rng(0)
    design, y, weights = rng.standard_normal((5, 11, 3)), rng.standard_normal((5, 11)), rng.random((5, 11))
    design[1, :, 2], y[2, 4], y[3] = design[1, :, 0], np.nan, np.nan
    design, place = design[0] if shared else design, to_device if resident else np.asarray
    gpu = fr.ols(place(design), place(y), weights=place(weights), cov=cov, device="cuda")
    assert not resident or max(copied_to_host) <= len(y)  # the statuses, for the warning
    cpu = fr.ols(design, y, weights=weights, cov=cov)
    assert_agree(gpu, cpu, 1e-10, to_host if resident else np.asarray)
    np.testing.assert_allclose(to_host(gpu.cov) if resident else gpu.cov, cpu.cov, rtol=1e-9)
    np.testing.assert_allclose(gpu.leverage(), cpu.leverage(), rtol=1e-9)


@on_gpu
def test_nist_linear():
    for name, case in nist("linear").items():
        data = {key: np.array(values, float) for key, values in case["data"].items()}
        design = np.column_stack([eval(column, dict(data)) for column in case["design"] if column != "1"])
        fit = fr.ols(design, data["y"], intercept=case["intercept"], device="cuda")
        assert digits(fit.params, case["certified"]) >= case["float64_ceiling_digits"]["coef"] - 1, name


@on_gpu
def test_nist_nonlinear():
    for name, model, x, y, case in nist_problems():
        fits = fr.fit(model, x, [y, y], case["starts"], device="cuda")
        assert fits.ok.all(), name
        assert digits(fits.params, case["certified"]) >= 6, name


@on_gpu
def test_what_cannot_run_there_is_refused():
    y = decays(2)
    with pytest.raises(ValueError, match="cannot be traced"):
        fr.fit(untraceable(decay), X, y, START, device="cuda")
    with pytest.raises(ValueError, match="j0"):
        fr.fit(lambda x, a: scipy.special.j0(a * x), X, y, [1], device="cuda")
    with pytest.raises(ValueError, match="32 free parameters"):
        fr.ols(np.eye(24, 40), y, device="cuda")
    with pytest.raises(ValueError, match="on the GPU"):
        fr.ols(X, to_device(y), device="cpu")


@on_gpu
def test_the_manual_page():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/gpu.md").read_text(), re.DOTALL)
    scope = {}
    exec("\n".join(blocks), scope)
    assert scope["fits"].ok.all()


@pytest.mark.skipif(HAS_CARD or SIMULATED, reason="there is a GPU")
def test_no_silent_fall_back():
    with pytest.raises((ImportError, RuntimeError), match=r"'cuda' extra|NVIDIA GPU"):
        fr.ols(X, decays(2), device="cuda")


@pytest.mark.skipif(not HAS_CARD, reason="needs a card")
@pytest.mark.parametrize("library", ["cupy", "torch", "jax.numpy"])
def test_arrays_of_each_library(library):
    module, y = pytest.importorskip(library), decays(1000).astype(np.float32)
    resident = module.asarray(y, device="cuda") if library == "torch" else module.asarray(y)
    if not hasattr(resident, "__cuda_array_interface__"):
        pytest.skip(f"this {library} is built for the CPU")
    params = fr.fit(decay, X, resident * 1, START).params
    assert type(params) is type(resident)
    np.testing.assert_allclose(params.tolist(), fr.fit(decay, X, y, START).params, rtol=1e-5)
