"""Rate constants of 2A → B → C from simulated runs at six temperatures, and their activation energies."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import odeint

import fastreg as fr

GAS_CONSTANT = 8.314e-3  # kJ / (mol K)


def reaction(t, k1, k2, initial):
    def rates(amounts, t):
        a, b = amounts
        return [-2 * k1 * a**2, k1 * a**2 - k2 * b]

    return odeint(rates, [initial, 0], t)[:, 1]  # only B is measured


kelvin, minutes = np.linspace(300, 350, 6), np.append(0, np.geomspace(0.5, 60, 24))
true_energies = np.array([40, 60])  # kJ/mol
true_rates = [0.2, 0.05] * np.exp(-true_energies / GAS_CONSTANT * (1 / kelvin[:, None] - 1 / 325))
runs = np.array([reaction(minutes, k1, k2, 1) for k1, k2 in true_rates])
runs += np.random.default_rng(0).normal(0, 0.008, runs.shape)

# Every run starts from one stock solution, so its concentration is shared.
fits = fr.fit(reaction, minutes, runs, {"k1": 0.1, "k2": 0.1, "initial": 0.8}, shared=["initial"])
print(f"Initial concentration: {fits['initial'][0]:.3f} ± {fits.stderr[0, 2]:.3f} M (true 1)")

# Arrhenius' law makes log k a line in 1/T. Each point is weighted by its precision.
rates, errors = fits.params[:, :2].T, fits.stderr[:, :2].T
lines = fr.ols(-1 / (GAS_CONSTANT * kelvin), np.log(rates), weights=(rates / errors) ** 2)
for step, true in enumerate(true_energies):
    print(f"Step {step + 1}: {lines.params[step, 1]:.1f} ± {lines.stderr[step, 1]:.1f} kJ/mol (true {true})")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
grid, colours = np.linspace(0, 60, 400), plt.cm.plasma(np.linspace(0, 0.85, len(kelvin)))
for run, params, temperature, colour in zip(runs, fits.params, kelvin, colours, strict=True):
    left.plot(minutes, run, ".", color=colour)
    left.plot(grid, reaction(grid, *params), color=colour, label=f"{temperature:.0f} K")
left.set(title="The intermediate in 2A → B → C", xlabel="time (min)", ylabel="concentration of B (M)")
left.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
for step, label in enumerate(["k1, in 1/(M min)", "k2, in 1/min"]):
    right.errorbar(1000 / kelvin, rates[step], 2 * errors[step], fmt=f"C{step}.", capsize=3, label=label)
    right.plot(1000 / kelvin, np.exp(lines.fitted()[step]), f"C{step}")
right.set(title="Arrhenius plot, ± 2 standard errors", xlabel="1000 K / T", ylabel="rate constant", yscale="log")
right.legend()

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
else:
    plt.show()
