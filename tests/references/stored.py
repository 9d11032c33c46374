"""A result of every kind, and the questions that a stored one must still answer.

`python tests/references/stored.py FILE`, run with a release installed, writes that release's fixtures.
"""

import pickle
import sys
import warnings
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import xarray as xr

import fastreg as fr
from fastreg.sklearn import BestSubsetRegressor, StepwiseRegressor

rng = np.random.default_rng(12)
N = 36
T = np.linspace(0.2, 6, N)
X = rng.normal(size=(N, 4))
Y = 1 + X[:, :2] @ [2, -1] + rng.normal(size=(3, N))
CURVES = 40 * np.exp(-T / rng.uniform(1, 2, (3, 1))) + 6 + 0.5 * rng.normal(size=(3, N))
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(
    t=T, y=Y[0], signal=CURVES[0], w=rng.uniform(1, 2, N), g=list("pqr") * 12, site=[1] * 18 + [2] * 18
)
CUBE = xr.DataArray(Y.T, dims=("t", "pixel"), coords={"t": T, "pixel": list("uvw")})
MANY = rng.normal(size=(700, 200))  # responses that share a design, and too many to travel with a result
MANY[1, 3] = np.nan
DATES = np.datetime64("2020-01-01") + np.arange(N)
GRID = tuple(np.indices((6, 6), float))
SPOTS = 30 * np.exp(-((GRID[0] - 2.4) ** 2 + (GRID[1] - 2.7) ** 2) / 3) + Y.reshape(3, 6, 6) / 4
FORMULA = "y ~ scale(a) * g + poly(b, 2) + C(site, contr.sum) + np.log(t) + bs(t, df=3) + I(center(c) ** 2)"


def decay():
    return lambda t, a, tau, c: a * np.exp(-t / tau) + c


def convolved_decay():
    response = np.exp(-((np.arange(5.0) - 2) ** 2))
    return lambda t, a, tau, c: np.convolve(a * np.exp(-t / tau), response / response.sum(), "same") + c


def ode_decay():
    from scipy.integrate import odeint

    return lambda t, a, tau, c: odeint(lambda y, t: [-y[0] / tau], [a], t)[:, 0] + c


def branching_decay():
    def evaluate(t, *params):
        total = params[-1]
        for index in range(0, len(params) - 1, 2):
            if params[index + 1] > 0:
                total = total + params[index] * np.exp(-t / params[index + 1])
        return total

    return evaluate


def with_callers_function():
    def double(values):
        return 2 * values

    return fr.ols("y ~ double(a) + g - 1", data=TABLE)


# Each kind: how it is made, and new points for it. Those that hold a function's bytecode are named "code ...".
CASES = {
    "ols": (lambda: fr.ols(X, Y[0]), X[:3]),
    "ols batch": (lambda: fr.ols(X, Y, weights=TABLE.w.to_numpy(), cov="HC3"), X[:3]),
    "ols deficient": (lambda: fr.ols(np.c_[X, X[:, 0] + X[:, 1]], Y[0]), np.c_[X, X[:, 0] + X[:, 1]][:3]),
    "ols without data": (lambda: fr.ols(np.linspace(0, 1, 200), MANY), [0.5]),
    "ols frame": (lambda: fr.ols(["a", "g"], "y", data=pl.from_pandas(TABLE), terms={"first": ["a"]}), TABLE[:3]),
    "ols responses": (lambda: fr.ols(["a", "b"], ["y", "signal"], data=TABLE), TABLE[:3]),
    "ols formula": (lambda: fr.ols(FORMULA, data=TABLE), TABLE[:3]),
    "ols groups": (lambda: fr.ols("y ~ center(a) + b", data=TABLE, by=["site", "g"]), TABLE[:3]),
    "ols xarray": (lambda: fr.ols(CUBE.t, CUBE, axis="t"), [1.0, 2.0]),
    "code formula": (with_callers_function, TABLE[:3]),
    "polyfit": (lambda: fr.polyfit(T, CURVES, 3, cov="HC1"), T[:3]),
    "rolling": (lambda: fr.rolling_ols("y ~ a", data=TABLE, window=6, by="site"), TABLE[:2]),
    "running": (lambda: fr.RunningOLS().update(X, Y), X[:3]),
    "running empty": (fr.RunningOLS, None),
    "running formula": (lambda: fr.RunningOLS().update("y ~ a + g", data=TABLE, weights="w"), TABLE[:3]),
    "running fit": (lambda: fr.RunningOLS().update(TABLE[["a", "g"]], TABLE.y).fit(), TABLE[:3]),
    "ridge": (lambda: fr.ridge(X, Y), X[:3]),
    "ridge path": (lambda: fr.ridge("y ~ a + b + g", [0.1, 1, 10], data=TABLE), TABLE[:3]),
    "pcr": (lambda: fr.pcr(X, Y[0], 2), X[:3]),
    "linearized": (lambda: fr.linearized("exponential", T, CURVES), T[:3]),
    "code refined": (lambda: fr.linearized("power", T, CURVES[0]).refine(), T[:3]),
    "code fit": (lambda: fr.fit(decay(), T, CURVES[0], [30, 1, 5], sigma=0.5), T[:3]),
    "code fit held": (
        lambda: fr.fit(decay(), T, CURVES, {"a": CURVES[:, 0], "tau": 1}, fixed={"c": 6}, bounds={"tau": (0.1, 9)}),
        T[:3],
    ),
    "code fit robust": (lambda: fr.fit(decay(), T, CURVES, [30, 1, 5], loss="huber"), T[:3]),
    "code fit poisson": (lambda: fr.fit(decay(), T, CURVES.round(), [30, 1, 5], loss="poisson"), T[:3]),
    "code fit groups": (lambda: fr.fit(fr.models.exponential_decay, "t", "signal", data=TABLE, by="g"), TABLE[:3]),
    "code fit differences": (
        lambda: fr.fit(lambda t, a, c: float(a) * np.exp(-t) + c, T, CURVES[0], [30, 5]),
        T[:3],
    ),
    "code models": (lambda: [getattr(fr.models, name) for name in fr.models.__all__], None),
    "best subsets": (lambda: fr.best_subsets(X, Y, nbest=2, include=[0], exclude=[3]), None),
    "best subsets formula": (lambda: fr.best_subsets("y ~ a + b + c + g", data=TABLE, criterion="bic"), None),
    "refit": (lambda: fr.best_subsets("y ~ a + b + c + g", data=TABLE).refit(), TABLE[:3]),
    "refit batch": (lambda: fr.stepwise(X, Y).refit(), X[:3]),
    "stepwise": (lambda: fr.stepwise(X, Y[0], criterion="aic"), None),
    "scored": (lambda: fr.score_subsets(X, Y), None),
    "best subset regressor": (lambda: BestSubsetRegressor(size=2).fit(TABLE[list("abcd")], Y[0]), TABLE[list("abcd")]),
    "stepwise regressor": (lambda: StepwiseRegressor().fit(X, Y[0]), X[:3]),
    "table": (lambda: fr.ols(X, Y[0]).anova(), None),
    "correlations": (lambda: fr.partial_corr(X), None),
    "standardized": (lambda: fr.standardize(TABLE[["a", "b"]]), None),
    "simulated": (lambda: fr.simulate_design(10, 3, 1), None),
    "ols HAC": (lambda: fr.ols(X, Y, cov="HAC"), X[:3]),
    "ols clustered": (lambda: fr.ols("y ~ a + b", data=TABLE, cluster="g"), TABLE[:3]),
    "ols dates": (lambda: fr.ols(DATES, Y[0], time_unit="D"), DATES[:3]),
    "contrast": (lambda: fr.ols("y ~ a + b", data=TABLE).contrast("a - b = 0"), None),
    "rolling dates": (lambda: fr.rolling_ols("y ~ a", data=TABLE.assign(day=DATES), window="9D", on="day"), TABLE[:2]),
    "best subsets hierarchy": (lambda: fr.best_subsets("y ~ a * b + c", data=TABLE), None),
    "code derived": (lambda: fr.fit(decay(), T, CURVES, [30, 1, 5]).derive(lambda tau: tau * np.log(2)), None),
    "code fit shared": (lambda: fr.fit(decay(), T, CURVES, [30, 1, 5], shared=["c"]), T[:3]),
    "code fit shared sets": (
        lambda: fr.fit(decay(), T, CURVES, [30, 1, 5], shared=["c"], shared_by=list("uuv"), loss="huber"),
        T[:3],
    ),
    "code fit convolution": (lambda: fr.fit(convolved_decay(), T, CURVES, [30, 1, 5]), T),
    "code fit ODE": (lambda: fr.fit(ode_decay(), T, CURVES, [30, 1, 5]), T[:3]),
    "code fit branches": (lambda: fr.fit(branching_decay(), T, CURVES, [30, 1, 5]), T[:3]),
    "code fit complex": (lambda: fr.fit(lambda t, r, c: r / (1 + 1j * t * c), T, 3 / (1 + 2j * T) + Y / 99, [2, 1]), T),
    "code fit image": (lambda: fr.fit(fr.models.gaussian_2d, GRID, SPOTS, axis=(-2, -1)), GRID),
    "code fit voigt": (lambda: fr.fit(fr.models.voigt, T, 9 / (1 + (T - 3) ** 2) + Y / 20), T[:3]),
    "code fit restarted": (lambda: fr.fit(decay(), T, CURVES, [30, 1e-4, 5]), T[:3]),
}
ATTRIBUTES = """names params stderr cov pvalues rss r2 aic n_obs rank status groups n_iter cost at_bound loss_scale path
    alpha gcv effective_df masks mask size bic proven nodes lower_bound gap n_steps coef_ intercept_ support_ ss r
    values mean scale coef value diverging df_resid""".split()  # noqa: SIM905
METHODS = "conf_int fitted residuals leverage vif best inverse".split()  # noqa: SIM905


def answers(result, new):
    """What a result says, as plain arrays. A question that it does not take is left out."""
    if isinstance(result, list):
        return {model.__name__: np.array(model.names) for model in result}
    if isinstance(result, fr.RunningOLS):
        return {} if new is None else answers(result.fit(), new)
    questions = {name: lambda name=name: getattr(result, name) for name in ATTRIBUTES}
    questions |= {name: lambda name=name: getattr(result, name)() for name in METHODS}
    questions |= {
        "predict": lambda: result.predict(new),
        "interval": lambda: result.predict_interval(new, kind="mean"),
        "refit": lambda: result.refit().params,
        "line": lambda: result.transformed.residuals(),
        "selection": lambda: result.selection_.rss,
        "frame": lambda: np.array(result.to_frame().shape[0]),
    }
    found = {}
    for name, ask in questions.items():
        try:
            value = ask()
        except AttributeError, ValueError:
            continue
        if not callable(value):
            found[name] = np.array(value)
    return found


def make(name):
    with warnings.catch_warnings(action="ignore", category=fr.FitWarning):
        return CASES[name][0]()


if __name__ == "__main__":
    warnings.simplefilter("ignore", fr.FitWarning)
    with zipfile.ZipFile(sys.argv[1], "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("python", "{}.{}".format(*sys.version_info))
        for name, (_, new) in CASES.items():
            archive.writestr(f"{name}.pickle", stored := pickle.dumps(make(name)))
            said = answers(pickle.loads(stored), new)
            brief = {question: value[:3] if value.size > 2000 else value for question, value in said.items()}
            archive.writestr(f"{name}.answers", pickle.dumps(brief))
