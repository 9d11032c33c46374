"""Workspaces, kept buffers and shared factors. `test_on_the_simulator` runs these without a card."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references.curves import START, X, decay, decays
from references.device import assert_agree, on_gpu, to_device, to_host

import fastreg as fr
from fastreg.device import streams
from fastreg.inputs import resident
from fastreg.inputs.resident import DeviceArray
from fastreg.kernels.gpu import backend, storage
from fastreg.linear import shared

pytestmark = [on_gpu, pytest.mark.filterwarnings("ignore::fastreg.FitWarning")]


@pytest.fixture
def workspaces(monkeypatch):
    """The shape of each. There is room for only a few threads, so that each takes several fits."""
    monkeypatch.setattr(storage, "MOST_WORKSPACE_BYTES", 20_000)
    shapes = []
    monkeypatch.setattr(
        streams, "workspace_for", lambda *given: shapes.append((found := storage.workspace_for(*given))[0]) or found
    )
    return shapes


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_a_large_model_works_in_a_bounded_workspace(workspaces, loss):
    def waves(x, rate, *heights):
        return np.exp(-rate * x) + sum(height * np.sin((j + 1) * x) for j, height in enumerate(heights))

    x, start = np.linspace(0, 6, 30), np.linspace(1, 2, 9)
    y = waves(x, *start) + 0.01 * np.random.default_rng(0).standard_normal((5, 30))
    y[1] = np.nan
    options = {"loss": loss, "loss_scale": 0.01} if loss == "huber" else {}
    assert_agree(*(fr.fit(waves, x, y, start, device=where, **options) for where in ("cuda", "cpu")), 1e-5)
    assert {(size > 0, threads) for size, threads in workspaces} == {(True, 4)}


def test_a_wide_design_works_in_a_bounded_workspace(workspaces):
    rng = np.random.default_rng(0)
    design, y = rng.standard_normal((3, 40, 31)), rng.standard_normal((3, 40))
    assert_agree(*(fr.ols(design, y, cov="HC1", device=where) for where in ("cuda", "cpu")), 1e-9)
    assert {(size > 0, threads) for size, threads in workspaces} == {(True, 2)}


def test_pinned_buffers_are_kept_within_a_limit(monkeypatch):
    api, x, y = backend.load_backend(), np.arange(24.0), decays(8)
    allocate, made = api.pin, []
    monkeypatch.setattr(api, "pin", lambda *given: made.append(given) or allocate(*given))
    monkeypatch.setattr(streams, "_idle", {})
    first, count = fr.ols(x, y, device="cuda"), len(made)
    second = fr.ols(x, -y[:5], device="cuda")
    assert len(made) == count > 0
    assert_agree(first, fr.ols(x, y))
    assert_agree(second, fr.ols(x, -y[:5]))
    monkeypatch.setattr(streams, "KEPT_BYTES", 1000)
    fr.ols(x, y, device="cuda")
    ((stream,),) = streams._idle.values()
    for buffers in (stream._pinned, stream._on_device):
        assert 0 < sum(buffer.nbytes for buffer in buffers.values()) <= 1000


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["plain", "weighted", "dependent", "ill conditioned"])
def test_a_shared_design_is_factored_once(monkeypatch, kind, intercept):
    rng = np.random.default_rng(0)
    design, y = rng.standard_normal((15, 5)), rng.standard_normal((6, 15))
    weights = np.r_[0, rng.random(14)] if kind == "weighted" else None
    design[7, 0], y[2, 4], y[3, 7], y[4] = np.nan, np.nan, np.nan, np.nan
    if kind in ("dependent", "ill conditioned"):
        design[:, 2] = design[:, 1] + 1e-7 * design[:, 2] * (kind != "dependent")
    options = {"intercept": intercept, "cov": "HC0" if kind == "weighted" else "classic"}
    cpu = fr.ols(design, y, weights=weights, **options)
    monkeypatch.setattr(shared, "SETUP_COST", 0)
    gpu = fr.ols(to_device(design), to_device(y), weights=weights, **options)
    assert_agree(gpu, cpu, 1e-6 if kind == "ill conditioned" else 1e-10, to_host)
    np.testing.assert_allclose(gpu.leverage(), cpu.leverage(), rtol=1e-6)


def test_only_a_response_with_a_gap_reads_the_shared_design(monkeypatch):
    """Given zeros for X, a thread that factored it would find a rank of one."""
    design, y, send = np.random.default_rng(0).standard_normal((24, 2)), decays(6), streams.Stream.send
    y[1, 3] = np.nan
    monkeypatch.setattr(shared, "SETUP_COST", 0)
    monkeypatch.setattr(streams.Stream, "send", lambda self, name, x: send(self, name, 0 * x if name == "X" else x))
    assert list(fr.ols(design, y, device="cuda").rank) == [3, 1, 3, 3, 3, 3]


def test_only_the_fits_in_doubt_come_to_the_host(monkeypatch):
    y, sizes, copy = decays(40), [], DeviceArray.to_host
    start = np.tile(np.array(START, float), (40, 1))
    y[5], start[7] = np.nan, [1e-3, -8, 0]
    cpu, inputs = fr.fit(decay, X, y, start), (to_device(y), to_device(start))
    monkeypatch.setattr(DeviceArray, "to_host", lambda self: sizes.append(self.nbytes) or copy(self))
    gpu = fr.fit(decay, X, *inputs)
    assert max(sizes) <= y[:3].nbytes  # the sample that validates the trace
    assert_agree(gpu, cpu, fetch=to_host)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("place", [(0, 0), (2, 11), (4, 23)])
def test_a_change_to_an_input_on_the_device_is_noticed(monkeypatch, order, place):
    monkeypatch.setattr(resident, "_SUMS", 16)
    y = to_device(np.asarray(decays(5), order=order))
    fits = fr.ols(X, y)
    assert np.isfinite(fits.residuals()).all()
    y.owner[place] = 1.5
    with pytest.raises(ValueError, match="overwritten"):
        fits.residuals()


@given(st.lists(st.integers(0, 4), max_size=5, unique=True), st.sampled_from(["f8", "u2"]))
def test_values_move_by_an_array_of_indices(chosen, dtype):
    values, chosen = np.arange(25).reshape(5, 5).astype(dtype), np.array(chosen, np.intp)
    on_device = DeviceArray.of(values)
    for index in ((chosen,), (slice(None), chosen), (3, chosen), (chosen, slice(1, 3))):
        np.testing.assert_array_equal(on_device[index], values[index], strict=True)
        on_device[index] = values[index] = values[index] + 30
        np.testing.assert_array_equal(on_device.to_host(), values)
