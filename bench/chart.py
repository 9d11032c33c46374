"""Draws docs/speed.svg from the table in docs/speed.md: `python -m bench.chart`."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
SHOWN = [
    ("100,000 fits: decay", "curve_fit loop"),
    ("100,000 fits: 2-D Gaussian", "curve_fit loop"),
    ("2,812 curves of a drug screen", "curve_fit loop"),
    ("extended Tofts on the phantom", "curve_fit loop"),
    ("a two-state ODE at 16 times", "curve_fit loop"),
    ("100,000 fits: decay, beside JAX", "JAX, vmap"),
    ("100,000 designs of 32 x 4", "stacked qr"),
    ("one 200 x 6 design, 200,000 responses", "pinv and residuals"),
    ("one design of 1,000,000 x 20", "lstsq"),
    ("rolling, 100,000 x 4, window 250", "statsmodels"),
    ("long table, 20,000 groups", "groupby and statsmodels"),
    ("diabetes-64, sizes up to 8", "leaps"),
    ("10,000 responses, 100 x 15, every size", "leaps loop"),
]

rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in (DOCS / "speed.md").read_text().splitlines())
printed = {(row[0], row[2]): row[4] for row in rows if len(row) >= 6}
figure, ax = plt.subplots(figsize=(8, 5.2), layout="constrained")
labels = [f"{workload.removesuffix(', beside JAX')}\nagainst {rival}" for workload, rival in SHOWN]
bars = ax.barh(labels, [float(printed[key].replace(",", "")) - 1 for key in SHOWN], left=1)
ax.bar_label(bars, [f"{printed[key]}×" for key in SHOWN], padding=3)
ax.set(xscale="log", xlim=(1, 2e4), xlabel="times as fast, on one core (AMD EPYC, AVX2)")
ax.tick_params(axis="y", labelsize=8)
ax.invert_yaxis()
ax.spines[["top", "right"]].set_visible(False)
with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastreg"}):
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})
