"""Extended Tofts fits of three curves of a published digital phantom, then of a simulated slice with the same input."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import fastreg as fr

phantom = pd.read_csv(Path(__file__).parent / "data/dce.csv")
minutes, artery = phantom.pop("seconds").to_numpy() / 60, phantom.pop("artery").to_numpy()


def tofts(t, ktrans, ve, vp):
    residue = np.exp(-ktrans / ve * t)
    leaked = np.convolve(artery, residue)[: len(t)] - (artery * residue[0] + artery[0] * residue) / 2  # trapezoids
    return vp * artery + ktrans * leaked * (t[1] - t[0])


start, bounds = {"ktrans": 0.1, "ve": 0.2, "vp": 0.02}, {"ktrans": (0, 5), "ve": (0.01, 1), "vp": (0, 1)}
tissues = fr.fit(tofts, minutes, phantom, start, bounds=bounds, axis=0)
print("Ktrans of the phantom, per minute:", tissues["ktrans"].round(4), "(true 0.0635, 0.0755, 0.0508)")

# A tumour with a leaky rim and a poorly perfused core, beside a vessel.
row, column = np.mgrid[-1:1:48j, -1:1:48j]
radius = np.hypot(row + 0.1, column + 0.2)
rim, vessel = np.exp(-(((radius - 0.45) / 0.15) ** 2)), np.exp(-((np.hypot(row - 0.65, column - 0.65) / 0.15) ** 2))
truth = np.dstack([0.05 + 0.2 * rim, np.where(radius < 0.45, 0.35, 0.18), 0.01 + 0.03 * rim + 0.08 * vessel])
clean = np.apply_along_axis(lambda params: tofts(minutes, *params), -1, truth)
scan = clean + np.random.default_rng(0).normal(0, 0.03, clean.shape)

maps = fr.fit(tofts, minutes, scan, start, bounds=bounds)
low, high = np.moveaxis(maps.conf_int(), -1, 0)
covered = (low < truth) & (truth < high)
for name, share in zip(maps.names, covered.mean(axis=(0, 1)), strict=True):
    print(f"The 95% interval for {name} holds the truth in {share:.1%} of the slice's {maps.ok.size:,} voxels")

figure, axes = plt.subplot_mosaic([["curves"] * 3, list(maps.names)], figsize=(9, 5.2), layout="constrained")
axes["curves"].plot(minutes, phantom, ".", color="0.7", markersize=3)
axes["curves"].plot(minutes, tissues.fitted(), label=list(phantom))
axes["curves"].set(title="Phantom curves and their fits", xlabel="time (min)", ylabel="concentration (mM)")
axes["curves"].legend(loc="lower right", ncols=3)
for name, title in zip(maps.names, ["Ktrans (1/min)", "ve, extracellular share", "vp, plasma share"], strict=True):
    figure.colorbar(axes[name].imshow(maps[name], vmin=0))
    axes[name].set(title=title, xticks=[], yticks=[], xlabel="simulated slice")

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
else:
    plt.show()
