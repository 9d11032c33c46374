"""Subset workloads, against R's leaps (Debian's r-cran-leaps)."""

import itertools
import os
import shutil
import subprocess
import tempfile
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

import fastreg as fr

from .nonlinear import REAL
from .table import Rival, Workload

LEAPS = """
library(leaps); a <- commandArgs(TRUE); n <- as.integer(a[2]); p <- as.integer(a[3]); repeats <- as.integer(a[6])
d <- matrix(readBin(a[1], "double", file.size(a[1]) / 8), n); X <- d[, 1:p]; colnames(X) <- paste0("x", 1:p)
search <- function(j) regsubsets(X, d[, j], nvmax = as.integer(a[4]), method = a[5], really.big = TRUE)$ress[, 1]
one_fold <- function(j, out) { s <- regsubsets(X[!out, ], d[!out, j], nvmax = p); A <- cbind(1, X[out, ])
colnames(A)[1] <- "(Intercept)"; sapply(coef(s, 1:p), function(b) sum((d[out, j] - A[, names(b)] %*% b)^2)) }
if (a[5] == "folds") search <- function(j) rowSums(sapply(0:9, function(fold) one_fold(j, 1:n %% 10 == fold)))
seconds <- Inf
since <- function(t) as.numeric(Sys.time() - t, units = "secs")
for (i in 1:repeats) { t <- Sys.time(); rss <- sapply((p + 1):ncol(d), search); seconds <- min(seconds, since(t)) }
cat(sprintf("%.17g", c(seconds, rss)))
"""


def leaps(data, max_size=None, method="exhaustive", responses=1, repeats=1):
    """`method` is that of regsubsets, or "folds" for a ten-fold cross-validation of each size."""
    if not shutil.which("Rscript"):
        pytest.skip("needs R and leaps")
    (n, p), y = data.X.shape, np.atleast_2d(data.y)[:responses]
    with tempfile.NamedTemporaryFile() as file:
        np.vstack([data.X.T, y]).tofile(file.name)
        arguments = map(str, (file.name, n, p, max_size or p, method, repeats))
        printed = subprocess.run(
            ["Rscript", "-e", LEAPS.replace("\n", ";").strip(";"), *arguments],
            capture_output=True,
            text=True,
            check=True,
        ).stdout
    seconds, *rss = map(float, printed.split())
    return np.reshape(rss, (responses, -1) if responses > 1 else -1), seconds


def design(kind, p, seed=0):
    """(a) independent columns, half of them active; (b) AR(1) columns, ten active; (c) pure noise."""
    options = {"a": {"nonzero": p // 2, "snr": p // 2}, "b": {"nonzero": 10, "correlation": 0.8}, "c": {"nonzero": 0}}
    return fr.simulate_design(1000, p, **options[kind], seed=seed)


def ill_conditioned(p=28, condition=1e8):
    rng = np.random.default_rng(0)
    left, right = np.linalg.qr(rng.standard_normal((1000, p)))[0], np.linalg.qr(rng.standard_normal((p, p)))[0]
    X = left * np.geomspace(1, 1 / condition, p) @ right
    signal = X[:, :10].sum(axis=1)
    return SimpleNamespace(X=X, y=signal + signal.std() * rng.standard_normal(1000))


def diabetes():
    x, y = load_diabetes(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    squares = [x[:, j] ** 2 for j in range(10) if j != 1]  # sex has two values
    return SimpleNamespace(
        X=np.column_stack([x, *squares, *(x[:, i] * x[:, j] for i, j in itertools.combinations(range(10), 2))]), y=y
    )


def many_responses():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100, 15))
    return SimpleNamespace(X=X, y=(rng.random((10_000, 15)) < 0.3) @ X.T + rng.standard_normal((10_000, 100)))


def search(data, threads=1, **options):
    return fr.best_subsets(data.X, data.y, threads=threads, **options)


def ours(data, **options):
    return search(data, **options).rss


def versus_leaps(name, make, must, **options):
    return Workload(
        name, make, partial(ours, **options), {"leaps": Rival(partial(leaps, **options), must, times_itself=True)}, 1e-6
    )


def proof(name, make, **options):
    last = []

    def run(data):
        last[:] = [search(data, **options)]
        return last[0].rss

    def remark(data, seconds):
        return f"{'proven' if last[0].proven else 'NOT proven'}, {last[0].nodes:,} nodes"

    return Workload(name, make, run, remark=remark)


def ten_seeds(kind):
    def remark(designs, seconds):
        nodes = [search(data).nodes for data in designs]
        return f"median {np.median(nodes):,.0f} nodes, at {1e6 * seconds / sum(nodes):.2f} µs"

    return Workload(
        f"every size, p = 50 ({kind}), ten seeds",
        lambda: [design(kind, 50, seed) for seed in range(10)],
        lambda designs: [ours(d) for d in designs],
        remark=remark,
    )


OKRIDGE = """
import sys, time, numpy as np
from okridge.tree import BNBTree
data = np.load(sys.argv[1])
data -= data.mean(axis=0)
X, y = np.ascontiguousarray(data[:, :-1]), data[:, -1].copy()
started = time.perf_counter()
chosen = BNBTree(X, y, lambda2=1e-5, gap_tol=1e-6).solve(int(sys.argv[2]), gap_tol=1e-6)[1] != 0
print(time.perf_counter() - started, np.linalg.lstsq(X[:, chosen], y, rcond=None)[1][0])
"""


def okridge(data, size=10):
    """It needs numpy<2, so it runs in an environment of its own."""
    if "FASTREG_OKRIDGE_PYTHON" not in os.environ:
        pytest.skip("set FASTREG_OKRIDGE_PYTHON to a Python that has okridge")
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, np.column_stack([data.X, data.y]))
        command = [os.environ["FASTREG_OKRIDGE_PYTHON"], "-c", OKRIDGE, file.name, str(size)]
        seconds, rss = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-2:]
    return [float(rss)], float(seconds)


def tall(n, p, correlation):
    make = partial(fr.simulate_design, n, p, 10, correlation=correlation, snr=5)
    name = f"size 10 of {p:,}, on {n:,} rows, correlation {correlation}"
    return Workload(name, make, partial(ours, size=10), {"OKRidge": Rival(okridge, 2, times_itself=True)})


def wide():
    return fr.simulate_design(50, 1000, 5, correlation=0.35, snr=2)


def real(file):
    if not (REAL / file).exists():
        pytest.skip(f"set FASTREG_REAL_DIR to the folder of {file}")
    table = pd.read_csv(REAL / file)
    return SimpleNamespace(y=table.pop("y").to_numpy(), X=table.to_numpy())


def forward_path(data):
    return fr.stepwise(data.X, data.y, direction="forward", alpha_enter=1, threads=1)


FORWARD = partial(leaps, method="forward", repeats=200)

WORKLOADS = [
    *(versus_leaps(f"every size, p = 35 ({kind})", partial(design, kind, 35), 500) for kind in "abc"),
    *(ten_seeds(kind) for kind in "abc"),
    versus_leaps("diabetes-64, sizes up to 8", diabetes, 1500, max_size=8),
    proof("every size, p = 28, condition 1e8", ill_conditioned),  # leaps returns worse subsets here
    proof("BIC, p = 80 (b)", partial(design, "b", 80), criterion="bic"),
    proof("BIC, p = 150 (b)", partial(design, "b", 150), criterion="bic"),
    proof("every size, diabetes-64", diabetes),
    proof("every size, p = 80 (b)", partial(design, "b", 80)),
    proof("sizes up to 4 of 1,000, on 50 rows", wide, max_size=4),
    proof("sizes up to 5 of 1,000, on 50 rows", wide, max_size=5),
    proof("sizes up to 5 of eyedata's 200, on 120 rows", partial(real, "eyedata.csv"), max_size=5),
    proof("sizes up to 4 of gasoline's 401, on 60 rows", partial(real, "gasoline.csv"), max_size=4),
    tall(6000, 3000, 0.5),
    tall(5000, 1000, 0.9),
    Workload(
        "stepwise, p = 50 (b)",
        partial(design, "b", 50),
        lambda d: fr.stepwise(d.X, d.y, threads=1).mask,
        {"leaps forward": Rival(FORWARD, 5, times_itself=True, compared=False)},
    ),
    Workload(
        "whole forward path, p = 50 (b)",
        partial(design, "b", 50),
        lambda d: forward_path(d).rss[None],
        {"leaps forward": Rival(lambda d: ((found := FORWARD(d))[0][-1:], found[1]), 5, times_itself=True)},
    ),
    Workload(
        "10,000 responses, 100 x 15, every size",
        many_responses,
        ours,
        {"leaps loop": Rival(partial(leaps, responses=500, repeats=3), 100, 0.05, times_itself=True)},
    ),
    Workload(
        "two threads: every size, p = 70 (b)",
        partial(design, "b", 70),
        partial(ours, threads=2),
        {"one thread": Rival(ours, 1.7)},
        0,
        0,
    ),
]
