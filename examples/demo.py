"""A tour of fastreg: its three jobs on real data, then a million curves against the clock."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import curve_fit

import fastreg as fr

DATA = Path(__file__).parent / "data"

print("The first run compiles the kernels, which takes about half a minute. Later runs load them from disk.")

print("\n1. Linear regression: irrigated area against the depth of snow\n", flush=True)
snow = pd.read_csv(DATA / "snow.csv")
print(fr.ols("area ~ depth", data=snow).summary())

print("\n2. Nonlinear fitting: eleven runs of a DNase assay, in one call\n", flush=True)


def logistic(conc, top, middle, scale):
    return top / (1 + np.exp((middle - np.log(conc)) / scale))


dnase = pd.read_csv(DATA / "dnase.csv")
runs = fr.fit(logistic, "conc", "density", p0=[3, 0, 1], data=dnase, by="Run")
print(runs.to_frame()[["Run", "top", "middle", "scale", "r2", "status"]].round(4).to_string(index=False))

print("\n3. Variable selection: the five best of all 32,768 models of the US crime rate\n", flush=True)
crime = pd.read_csv(DATA / "uscrime.csv")
print(fr.best_subsets(crime.drop(columns="y"), crime["y"], criterion="bic", nbest=5).summary())

print("\n4. A million decay curves of 32 points, with standard errors\n", flush=True)


def decay(t, a, tau, c):
    return a * np.exp(-t / tau) + c


rng = np.random.default_rng(0)
t, start = np.linspace(0, 10, 32), [100, 2, 0]
curves = rng.standard_normal((1_000_000, len(t)), dtype=np.float32)
curves += decay(t.astype(np.float32), 100, rng.uniform(1, 3, (len(curves), 1)).astype(np.float32), 5)
fr.fit(decay, t, curves[:100], start)  # keeps compilation out of the timing

began = time.perf_counter()
fits = fr.fit(decay, t, curves, start)
rate = len(curves) / (time.perf_counter() - began)

began = time.perf_counter()
looped = np.array([curve_fit(decay, t, curve, start)[0] for curve in curves[:1000]])
loop_rate = len(looped) / (time.perf_counter() - began)

print(f"fastreg, all cores {rate:12,.0f} fits a second ({fits.ok.sum():,} converged)")
print(f"curve_fit loop     {loop_rate:12,.0f} fits a second (timed on the first {len(looped):,})")
print(f"{rate / loop_rate:,.0f} times as fast; lifetimes agree to {abs(fits['tau'][:1000] - looped[:, 1]).max():.0e}")
