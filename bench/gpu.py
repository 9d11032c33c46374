"""GPU workloads, beside JAX and PyTorch. They are skipped without a card and both libraries."""

from functools import partial

import numpy as np
import pytest

import fastreg as fr

from . import linear, nonlinear
from .table import Rival, Workload

FITS = 2_000_000


def torch_with_card():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch


def curves(name, dtype):
    torch, data = torch_with_card(), nonlinear.simulate(*nonlinear.CURVES[name], fits=FITS)
    data.y, data.p0 = data.y.astype(dtype), data.p0.astype(dtype)
    data.resident = [torch.as_tensor(values, device="cuda") for values in (data.y, data.p0)]
    data.jax_solve, to_jax = nonlinear.jax_solver(data.model, data.x)
    data.jax_inputs = to_jax(data.y), to_jax(data.p0)
    return data


def fit(data, resident):
    y, p0 = data.resident if resident else (data.y, data.p0)
    precision = "single" if data.y.dtype == np.float32 else "double"
    return fr.fit(data.model, data.x, y, p0, precision=precision, device="cuda").params[:100].tolist()


def fit_rows(name, dtype, musts):
    rival = Rival(lambda data: np.asarray(data.jax_solve(*data.jax_inputs)[:100]))
    for resident, must in zip((True, False), musts, strict=True):
        yield Workload(
            f"GPU: {name}, {dtype}, {'on the device' if resident else 'from the host'}",
            partial(curves, name, dtype),
            partial(fit, resident=resident),
            {"JAX on the device": rival},
            *(1e-2, 0.1) if dtype == "float32" else (1e-4, 1e-4),
            remark=lambda data, seconds, must=must: (
                f"{FITS / seconds / 1e6:.0f} million fits/s; target {must} on an H100"
            ),
        )


def designs(shape):
    torch, data = torch_with_card(), linear.simulate(shape)
    data.full, data.X, data.y = (torch.as_tensor(values, device="cuda") for values in (data.full, data.X, data.y))
    data.linalg = torch.linalg
    return data


def ols_row(*shape):
    rivals = {
        "torch lstsq": lambda d: d.linalg.lstsq(d.full, d.y[..., None]).solution,
        "torch normal equations": lambda d: d.linalg.solve(d.full.mT @ d.full, d.full.mT @ d.y[..., None]),
    }
    return Workload(
        "GPU: {:,} designs of {} x {}".format(*shape),
        partial(designs, shape),
        lambda d: fr.ols(d.X, d.y).params[:100].tolist(),
        {name: Rival(lambda d, run=run: run(d)[:100, :, 0].tolist(), 2) for name, run in rivals.items()},
    )


WORKLOADS = [
    *fit_rows("Gaussian", "float64", (200, 20)),
    *fit_rows("2-D Gaussian", "float64", (350, 30)),
    *fit_rows("2-D Gaussian", "float32", (900, 50)),
    ols_row(1_000_000, 32, 4),
    ols_row(200_000, 100, 10),
]
