"""Awkward designs for selection, and a plain NumPy fit of any subset."""

from types import SimpleNamespace

import numpy as np

KINDS = [
    "plain", "weighted", "no intercept", "ill-conditioned", "near duplicate", "monomial", "near perfect", "perfect",
    "duplicate", "dependent", "constant column", "grouped", "grouped and dependent", "wide",
]  # fmt: skip


def make_design(kind, seed, p=None):
    rng = np.random.default_rng(seed)
    p = p or int(rng.integers(5, 9))
    n = p - 1 if kind == "wide" else int(rng.integers(p + 6, 40))
    X, options = rng.standard_normal((n, p)) + rng.standard_normal((n, 1)), {}
    a, b, c = rng.choice(p, 3, replace=False)
    if kind == "ill-conditioned":
        left, _, right = np.linalg.svd(X, full_matrices=False)
        X = left * np.geomspace(1, 10.0 ** -rng.integers(3, 9), p) @ right
    elif kind == "monomial":
        X = rng.random((n, 1)) ** np.arange(1, p + 1)
    elif kind in ("duplicate", "near duplicate"):
        X[:, a] = 2 * X[:, b] + (kind != "duplicate") * 1e-7 * X[:, a]
    elif "dependent" in kind:
        X[:, a] = X[:, b] - X[:, c]
    elif kind == "constant column":
        X[:, a] = 0.1
    signal = X @ (rng.standard_normal(p) * (rng.random(p) < 0.5) + np.eye(p)[b])
    y = signal + {"perfect": 0, "near perfect": 1e-6}.get(kind, 1) * signal.std() * rng.standard_normal(n) + 3
    terms = [[j] for j in range(p)]
    if "grouped" in kind:
        pieces = np.split(rng.permutation(p), np.sort(rng.choice(range(1, p), p - 3, replace=False)))
        terms = sorted(sorted(piece.tolist()) for piece in pieces)
        options["terms"] = {f"t{i}": columns for i, columns in enumerate(terms)}
    options |= {
        "wide": {"max_size": n - 2},
        "weighted": {"weights": rng.uniform(0.2, 3, n) * (np.arange(n) != 3)},
        "no intercept": {"intercept": False},
    }.get(kind, {})
    delicate = kind in ("ill-conditioned", "near duplicate", "monomial", "near perfect", "wide")
    case = SimpleNamespace(X=X, y=y, terms=terms, options=options, tolerance=1e-5 if delicate else 1e-9)
    case.weights, case.intercept = options.get("weights", np.ones(n)), options.get("intercept", True)
    case.n, case.tss = np.count_nonzero(case.weights), least_squares(case, np.zeros(len(terms), bool))[0]
    return case


def least_squares(case, mask):
    """The RSS, and the rank with the intercept."""
    columns = [j for term, used in zip(case.terms, mask, strict=True) if used for j in term]
    design = np.column_stack([np.ones((len(case.y), int(case.intercept))), case.X[:, columns]])
    design, y = design * np.sqrt(case.weights)[:, None], case.y * np.sqrt(case.weights)
    left, values, _ = np.linalg.svd(design / np.linalg.norm(design, axis=0), full_matrices=False)
    basis = left[:, values > 1e-13]
    return np.sum((y - basis @ (basis.T @ y)) ** 2), basis.shape[1]


def criterion_value(case, criterion, rss, rank, variance=None):
    """Lower is better."""
    n = case.n
    if rank >= n:
        return np.inf
    if criterion == "adj_r2":
        return rss / (n - rank) / (case.tss / (n - case.intercept)) - 1
    if criterion == "cp":
        full_rss, full_rank = least_squares(case, np.ones(len(case.terms), bool))
        return rss / (variance or full_rss / (n - full_rank)) - n + 2 * rank
    penalty = {"aic": 2, "bic": np.log(n)}.get(criterion, criterion)
    log_weight = np.log(case.weights[case.weights > 0]).sum()
    return n * (np.log(2 * np.pi * rss / n) + 1) - log_weight + penalty * (rank + 1)
