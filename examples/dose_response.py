"""A real drug screen: which of 202 viability curves respond, and which of those have an EC50."""

import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fastreg as fr

screen = pd.read_csv(Path(__file__).parent / "data/screen.csv")
doses, viability = screen.columns.astype(float).to_numpy(), screen.to_numpy()

with warnings.catch_warnings(action="ignore", category=fr.FitWarning):  # flat and partial curves are expected
    fits = fr.fit(fr.models.dose_response, doses, viability)  # the model finds its own starts

table = fits.to_frame()
table[["low", "high"]] = fits.conf_int(method="profile")[:, fits.names.index("ec50")]

responds = fits.compare().pvalue < 0.01  # better than a constant
has_ec50 = responds & fits.ok & (table["high"] < doses.max())  # the interval closes within the doses tested
kinds = {"EC50 determined": has_ec50, "Response, but no EC50": responds & ~has_ec50, "No clear response": ~responds}
for kind, members in kinds.items():
    print(f"{kind}: {members.sum()} curves")
print("\nThe lowest EC50s in µM, with 95% profile intervals:")
print(table[has_ec50].nsmallest(5, "ec50")[["ec50", "low", "high", "hill"]].to_string(float_format="{:.3g}".format))

grid = np.append(0, np.geomspace(1e-4, doses.max(), 200))
curves = fits.predict(grid)
figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), sharex=True, sharey=True, layout="constrained")
for ax, (kind, members) in zip(axes, kinds.items(), strict=True):
    rows = np.flatnonzero(members)
    typical = rows[np.argsort(fits.r2[rows])[len(rows) // 2]]
    ax.plot(grid, curves[rows].T, color="0.8", linewidth=0.6)
    ax.plot(grid, curves[typical], "C0", linewidth=2, label="the fit of median R²")
    ax.plot(doses, viability[typical], "ko", markersize=4, label="its data")
    ax.set_xscale("symlog", linthresh=1e-3)
    ax.set(title=f"{kind} ({len(rows)})", xlabel="dose (µM)", xlim=(-3e-4, 60), ylim=(-0.05, 1.4))
axes[0].set_ylabel("viability, relative to no drug")
axes[2].plot([], color="0.8", label="all other fits")
axes[2].legend(loc="lower left")

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
else:
    plt.show()
