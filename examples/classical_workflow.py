"""Regression as a textbook does it: look, fit, test, check, predict, invert."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import fastreg as fr

DATA = Path(__file__).parent / "data"
figure, axes = plt.subplots(2, 2, figsize=(10, 7.5), layout="constrained")

# 1. Look at the data: ten years of the deepest snow, and the area irrigated afterwards.
snow = pd.read_csv(DATA / "snow.csv")
snow.plot.scatter("depth", "area", ax=axes[0, 0], title="The data")

# 2. Fit a line, and test it.
line = fr.ols("area ~ depth", data=snow)
print(line.summary(), line.anova(), sep="\n\n")
critical = line.critical_values(alpha=0.01)
print(f"\nAt the 1% level: F = {line.fvalue:.1f} > {critical.f:.2f}, and r = {line.r:.4f} > {critical.r:.4f}")

# 3. Check the residuals.
print(f"Durbin-Watson {line.durbin_watson():.2f}; largest Cook's distance {line.cooks_distance().max():.2f}")
line.plot(ax=axes[0, 1]).set(title="The line and its bands", ylabel="area")
line.plot("residuals", ax=axes[1, 0]).set_title("Residuals")

# 4. Predict.
new = pd.DataFrame({"depth": [27.5]})
low, high = line.predict_interval(new)[0]
print(f"A depth of 27.5 gives an area of {line.predict(new)[0]:.1f} ({low:.1f} to {high:.1f})")

# 5. Go from y back to x: calibration for one observed area, control for limits on the area.
depth = line.calibrate(40)
print(f"An area of 40 points to a depth of {depth.x:.1f} ({depth.low:.1f} to {depth.high:.1f})")
safe = line.control(30, 45)
print(f"The area stays between 30 and 45 for depths of {safe.low:.1f} to {safe.high:.1f}")

# 6. When the scatter plot is curved, compare the forms that a transform makes straight.
bacteria = pd.read_csv(DATA / "bacteria_corrected.csv")
print("", fr.rank_forms("t", "count", ["exponential", "power", "logarithmic"], data=bacteria), sep="\n")
curve = fr.linearized("exponential", "t", "count", data=bacteria)
print("\nThrough the logarithm: count = {:.3f} exp({:.6f} t)".format(*curve.params))
print("By direct least squares: count = {:.3f} exp({:.6f} t)".format(*curve.refine().params))
curve.plot(ax=axes[1, 1]).set(title="Surviving bacteria", ylabel="count")

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
else:
    plt.show()
