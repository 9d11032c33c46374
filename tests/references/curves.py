"""Models and simulated curves for the nonlinear tests, and a plain scalar Gauss-Newton to compare with."""

import struct

import numpy as np

from references.published import nist

X = np.linspace(0, 4, 24)
START = [80.0, 1.3, 5.0]


def decay(x, a, b, c):
    return a * np.exp(-b * x) + c


def untraceable(model):
    return lambda x, a, b, c: model(x, struct.unpack("d", struct.pack("d", a))[0], b, c)


def decays(fits, seed=0, noise=2.0, x=X):
    rng = np.random.default_rng(seed)
    truth = [100, 1, 10] * rng.uniform(0.8, 1.2, (fits, 3))
    return decay(x, *truth.T[..., None]) + noise * rng.standard_normal((fits, x.shape[-1]))


def jacobian(model, x, params):
    """By complex steps."""
    return np.array([model(x, *(params + 1e-100j * unit)).imag / 1e-100 for unit in np.eye(len(params))]).T


def gauss_newton(model, x, y, params, weights=1.0, steps=60):
    """The estimates, their standard errors and the RSS. It needs a start near the minimum."""
    params, roots = np.array(params, float), np.sqrt(np.broadcast_to(weights, y.shape))
    for _ in range(steps):
        inverse = np.linalg.pinv(jacobian(model, x, params) * roots[:, None])
        params = params + inverse @ ((y - model(x, *params)) * roots)
    rss = np.sum(((y - model(x, *params)) * roots) ** 2)
    return params, np.linalg.norm(inverse, axis=1) * np.sqrt(rss / (len(y) - len(params))), rss


def from_expression(expression, names, variables=("x",)):
    unpack = f"{', '.join(variables)} = x; " if variables != ("x",) else ""
    scope = dict(vars(np))
    exec(f"def model(x, {', '.join(names)}): {unpack}return {expression}", scope)
    return scope["model"]


def nist_problems():
    """(name, model, x, y, case)."""
    for name, case in nist("nonlinear").items():
        data = {key: np.array(values, float) for key, values in case["data"].items()}
        y = np.log(data.pop("y")) if case["log_response"] else data.pop("y")
        model = from_expression(case["model"], [f"b{j + 1}" for j in range(case["k"])], tuple(data))
        yield name, model, data["x"] if "x" in data else tuple(data.values()), y, case
