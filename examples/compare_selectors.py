"""Six selectors on 200 simulated data sets, each measured against the exact optimum.

Needs scikit-learn, abess and matplotlib. Every method chooses its size by BIC. The lasso takes the BIC of its shrunken
fit, which leads it to keep more columns. A second study has ten times as many columns as rows, and a fixed size.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from abess.linear import LinearRegression as Abess
from sklearn.linear_model import Lars, LassoLarsIC, OrthogonalMatchingPursuit

import fastreg as fr

problem = fr.simulate_design(n=80, p=20, nonzero=6, correlation=0.8, snr=8, replicates=200, seed=0)
X, y = problem.X, problem.y  # (200, 80, 20) and (200, 80)

# fastreg takes all the replicates in one call; the other libraries take one at a time.
masks = {"exact": fr.best_subsets(X, y, criterion="bic").masks[:, 0]}
for direction in ("forward", "backward", "both"):
    masks[direction] = fr.stepwise(X, y, direction=direction, criterion="bic").mask
for name, model in {"lasso": LassoLarsIC("bic"), "abess": Abess(support_size=range(13), ic_type="bic")}.items():
    masks[name] = np.array([model.fit(*replicate).coef_ != 0 for replicate in zip(X, y, strict=True)])

# Each chosen subset is refitted by least squares, so only the choice of columns is judged.
chosen = np.stack(list(masks.values()), axis=1)  # (replicates, methods, columns)
gap = fr.score_subsets(X, y, chosen).criterion_gap("bic")
found = fr.recovery(chosen, problem)
table = pd.DataFrame(
    {
        "share at the best BIC": (gap < 1e-6).mean(axis=0),
        "mean BIC above the best": gap.mean(axis=0),
        "share with the true columns": found.exact.mean(axis=0),
        "mean false positives": found.false_positives.mean(axis=0),
    },
    index=list(masks),
)
print(table.round(2).to_string())

# The best 4 of 400 columns on 40 rows: a billion subsets for each replicate, and the gaps are to the proven best.
wide = fr.simulate_design(n=40, p=400, nonzero=4, correlation=0.35, snr=2, replicates=30, seed=0)
masks = {"forward": fr.stepwise(wide.X, wide.y, direction="forward", alpha_enter=1, max_size=4).mask}
rivals = {
    "LARS": Lars(n_nonzero_coefs=4),
    "OMP": OrthogonalMatchingPursuit(n_nonzero_coefs=4),
    "abess": Abess(support_size=4),
}
for name, model in rivals.items():
    masks[name] = np.array([model.fit(*replicate).coef_ != 0 for replicate in zip(wide.X, wide.y, strict=True)])
gaps = pd.DataFrame(
    fr.score_subsets(wide.X, wide.y, np.stack(list(masks.values()), axis=1)).relative_gap, columns=list(masks)
)
wide_table = pd.DataFrame(
    {"wide: share at the best RSS": (gaps < 1e-9).mean(), "wide: mean share of RSS above it": gaps.mean()}
)
print(wide_table.round(2).to_string())

figure, axes = plt.subplots(2, 3, figsize=(11, 5.5), layout="constrained")
for ax, (measure, values) in zip(axes.flat, [*table.items(), *wide_table.items()], strict=True):
    ax.bar_label(ax.barh(values.index, values), fmt="%.2f", padding=2)
    ax.set_title(measure)
    ax.margins(x=0.25)
    ax.invert_yaxis()

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
else:
    plt.show()
