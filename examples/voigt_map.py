"""The position and width of a Raman line across a simulated silicon sample, with cosmic-ray spikes in some spectra."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import fastreg as fr

# A strained stripe shifts the line, and a damaged spot broadens it.
rng = np.random.default_rng(0)
shift = np.linspace(505, 535, 100)  # 1/cm
y, x = np.mgrid[0:20:48j, 0:20:48j]  # µm
center = 520.5 - 1.2 * np.exp(-(((x - 0.4 * y - 4) / 2) ** 2))
gamma = 1.3 + 1.0 * np.exp(-((np.hypot(x - 15, y - 7) / 3) ** 2))
spectra = fr.models.voigt(shift, 1000, center[..., None], 0.9, gamma[..., None], 20) + rng.normal(0, 4, (48, 48, 100))
spikes = rng.random(spectra.shape) < 0.002
spectra += spikes * rng.uniform(50, 150, spectra.shape)

# The model finds its own starts. The Gaussian width is the spectrometer's, and known.
plain = fr.fit(fr.models.voigt, shift, spectra, fixed={"sigma": 0.9})
robust = fr.fit(fr.models.voigt, shift, spectra, fixed={"sigma": 0.9}, loss="cauchy")

struck = spikes.any(axis=-1)
print(f"{struck.sum()} of {struck.size:,} spectra have a spike. The RMS error of their line position, in 1/cm:")
for name, fits in {"least squares": plain, "Cauchy loss": robust}.items():
    print(f"  {name:14}{np.sqrt(np.mean((fits['center'] - center)[struck] ** 2)):.3f}")

width = robust.derive(lambda gamma: 2 * gamma)  # at half maximum, without the spectrometer's part
print(f"The median Lorentzian width is {np.median(width.value):.2f} ± {np.median(width.stderr):.2f} 1/cm")

worst = np.unravel_index(np.argmax(abs(plain["center"] - center)), center.shape)
figure, axes = plt.subplots(1, 3, figsize=(11.5, 3.2), layout="constrained")
axes[0].plot(shift, spectra[worst], "k.", markersize=4)
axes[0].plot(shift, plain.fitted()[worst], "C1--", label="squared")
axes[0].plot(shift, robust.fitted()[worst], "C0", label="Cauchy")
axes[0].set(title="The most disturbed spectrum", xlabel="Raman shift (1/cm)", ylabel="intensity")
axes[0].legend(title="loss", loc="upper left")
maps = {"Line position": robust["center"], "Lorentzian width": width.value}
for ax, (title, values) in zip(axes[1:], maps.items(), strict=True):
    figure.colorbar(ax.pcolormesh(x, y, values), label="1/cm")
    ax.set(title=title, xlabel="x (µm)", ylabel="y (µm)", yticks=range(0, 21, 5))

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
else:
    plt.show()
