"""Prints the correct digits on NIST's reference problems: `python -m bench.accuracy`."""

import sys
import warnings
from pathlib import Path

import numpy as np
from scipy.optimize import curve_fit, least_squares

import fastreg as fr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from references.curves import nist_problems
from references.published import digits, nist


def shown(values, certified):
    return f"{max(digits(values, certified), 0):.1f}"


def linear():
    print("| problem | float64 ceiling | `ols` | its errors | `polyfit` | NumPy `lstsq` |\n|---|---|---|---|---|---|")
    for name, case in nist("linear").items():
        data, truth = {key: np.array(values, float) for key, values in case["data"].items()}, case["certified"]
        full = np.column_stack([eval(column, dict(data)) + 0 * data["y"] for column in case["design"]])
        X, y, intercept = full[:, case["intercept"] :], data["y"], case["intercept"]
        fit = fr.ols(X, y, intercept=intercept)
        polynomial = (
            shown(fr.polyfit(data["x"], y, X.shape[1], intercept=intercept).params, truth) if "x" in data else ""
        )
        cells = (
            shown(fit.params, truth),
            shown(fit.stderr, case["certified_sd"]),
            polynomial,
            shown(np.linalg.lstsq(full, y)[0], truth),
        )
        print(f"| {name} | {case['float64_ceiling_digits']['coef']:.1f} | {' | '.join(cells)} |")


def by_curve_fit(model, x, y, start):
    try:
        return curve_fit(model, x, y, start)[0]
    except RuntimeError:
        return np.nan * np.array(start)


def by_least_squares(model, x, y, start):
    return least_squares(lambda b: model(x, *b) - y, start, "cs", ftol=1e-15, xtol=1e-15, gtol=1e-15, max_nfev=10_000).x


def nonlinear():
    solvers = {"`fit`, defaults": lambda *problem: fr.fit(*problem).params, "`curve_fit`, defaults": by_curve_fit}
    solvers["`least_squares`, exact Jacobian, tolerances 1e-15"] = by_least_squares
    print("\n| solver | runs with 6 digits, of 54 | fewest digits | jittered runs with 4 digits, of 270 |")
    print("|---|---|---|---|")
    for label, solve in solvers.items():
        rng, given, jittered = np.random.default_rng(0), [], []
        for _, model, x, y, case in nist_problems():
            given += [digits(solve(model, x, y, start), case["certified"]) for start in case["starts"]]
            starts = np.repeat(case["starts"], 5, axis=0) * np.exp(0.2 * rng.standard_normal((10, case["k"])))
            jittered += [digits(solve(model, x, y, start), case["certified"]) for start in starts]
        print(
            f"| {label} | {sum(d >= 6 for d in given)} | {max(min(given), 0):.1f} | {sum(d >= 4 for d in jittered)} |"
        )


def nonlinear_errors():
    fewest = {}
    for name, model, x, y, case in nist_problems():
        fewest[name] = digits(fr.fit(model, x, [y, y], case["starts"]).stderr, case["certified_sd"])
    worst = ", ".join(f"{name} {fewest[name]:.1f}" for name in sorted(fewest, key=fewest.get)[:2])
    print(f"\nThe standard errors of `fit` have the fewest digits on {worst}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    linear()
    nonlinear()
    nonlinear_errors()
