"""Generates fits as users pose them, and solves them with SciPy's trust-region reflective method (TRF)."""

import inspect
import zlib
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

import fastreg as fr
from references.field_models import MODELS

START_KINDS = "three times off", "symmetric", "zeros", "ones"
BOUND_KINDS = "none", "non-negative", "box"


class Problems(NamedTuple):
    """A batch of curves for one model. `bounds` is (2, k)."""

    name: str
    y: np.ndarray
    truth: np.ndarray
    starts: np.ndarray
    bounds: np.ndarray


def make_bounds(parameters, kind):
    box = np.array([(parameter.lower, parameter.upper) for parameter in parameters], float).T
    lower = np.where((box[0] >= 0) & (kind == "non-negative"), 0, -np.inf)
    return box if kind == "box" else np.array([lower, np.full(len(parameters), np.inf)])


def perturb_parameters(parameters, centers, max_factor, max_shift, generator):
    """Multiply each scale parameter by up to `max_factor`, and shift each location by up to `max_shift` widths."""
    widths = np.array([parameter.width or 0 for parameter in parameters])
    draws = generator.uniform(-1, 1, centers.shape)
    return np.where(widths > 0, centers + max_shift * widths * draws, centers * max_factor**draws)


def make_starts(model, kind, truth, generator):
    """A symmetric start gives scale parameters that differ only by a trailing number one value."""
    if kind == "three times off":
        return perturb_parameters(model.parameters, truth, 3, 1, generator)
    start = np.array([parameter.value for parameter in model.parameters], float)
    stems = np.array([name.rstrip("0123456789") for name in inspect.signature(model.function).parameters][1:])
    is_scale = np.array([parameter.width is None and parameter.value > 0 for parameter in model.parameters])
    if kind == "symmetric":
        for stem in set(stems[is_scale]):
            members = is_scale & (stems == stem)
            start[members] = np.exp(np.log(start[members]).mean())
    elif kind == "zeros":
        start[[parameter.may_start_at_zero for parameter in model.parameters]] = 0
    else:
        start[:] = 1
    return np.tile(start, (len(truth), 1))


def generate_problems(name, start_kind, bound_kind, fit_count, seed=0):
    model = MODELS[name]
    generator = np.random.default_rng([seed, zlib.crc32(f"{name} {start_kind} {bound_kind}".encode())])
    nominal = np.tile([float(parameter.value) for parameter in model.parameters], (fit_count, 1))
    truth = perturb_parameters(model.parameters, nominal, 1.25, 0.5, generator)
    y = np.array([model.function(model.x, *row) for row in truth])
    bounds = make_bounds(model.parameters, bound_kind)
    starts = np.clip(make_starts(model, start_kind, truth, generator), *bounds)
    return Problems(name, y + generator.normal(0, model.noise, y.shape), truth, starts, bounds)


def fit_problems(problems, **options):
    model, is_bounded = MODELS[problems.name], np.isfinite(problems.bounds).any()
    bounds = tuple(problems.bounds.tolist()) if is_bounded else None
    return fr.fit(model.function, model.x, problems.y, problems.starts, bounds=bounds, **options)


@np.errstate(all="ignore")
def solve_with_trf(problems, starts, **options):
    """Return the RSS of each fit. It is infinite where SciPy raises, or where the start is NaN."""
    model, rss = MODELS[problems.name], np.full(len(starts), np.inf)

    def compute_residuals(params, y):
        return model.function(model.x, *params) - y

    for index, (y, start) in enumerate(zip(problems.y, np.clip(starts, *problems.bounds), strict=True)):
        try:
            rss[index] = 2 * least_squares(compute_residuals, start, bounds=problems.bounds, args=(y,), **options).cost
        except ValueError:
            continue
    return rss


def find_false_minima(problems, fits, seed=0):
    """Return which OK fits TRF improves by 1% from a perturbation of 0.1% (of the usual value, at zero)."""
    usual = np.array([parameter.width or abs(parameter.value) for parameter in MODELS[problems.name].parameters])
    sizes = np.where(fits.params == 0, usual, np.minimum(np.abs(fits.params), 10 * usual))
    shifts = 1e-3 * sizes * np.random.default_rng(seed).choice([-1, 1], fits.params.shape)
    is_inside = (fits.params + shifts > problems.bounds[0]) & (fits.params + shifts < problems.bounds[1])
    starts = np.where(fits.ok[:, None], fits.params + np.where(is_inside, shifts, -shifts), np.nan)
    return solve_with_trf(problems, starts) < 0.99 * fits.rss
