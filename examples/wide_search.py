"""The proven best subsets of 300 correlated columns on 50 simulated rows, beside those of forward selection."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import fastreg as fr

problem = fr.simulate_design(n=50, p=300, nonzero=4, correlation=0.8, snr=4, seed=0)
X, y = problem.X, problem.y
true_columns = np.flatnonzero(problem.coef)
sizes = np.arange(1, 6)

exact = fr.best_subsets(X, y, max_size=sizes[-1])
forward = [fr.stepwise(X, y, direction="forward", alpha_enter=1, max_size=size).mask for size in sizes]
masks = {"exact": exact.masks[sizes], "forward": np.array(forward)}
rss = {name: fr.score_subsets(X, y, chosen).rss for name, chosen in masks.items()}

print(f"Every size is proven: {exact.proven}. The true columns are {true_columns}.")
for size, best, greedy, ratio in zip(sizes, *masks.values(), rss["forward"] / rss["exact"], strict=True):
    print(f"Size {size}: exact {np.flatnonzero(best)}, forward {np.flatnonzero(greedy)} with {ratio - 1:.0%} more RSS")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), width_ratios=[2, 3], layout="constrained")
ever = np.flatnonzero((masks["exact"] | masks["forward"]).any(axis=0) | (problem.coef != 0))
right.vlines(np.searchsorted(ever, true_columns), 0.5, sizes[-1] + 0.5, color="0.88", linewidth=14, label="true column")
for (name, chosen), marker, offset in zip(masks.items(), "oX", [0.13, -0.13], strict=True):
    rows, columns = np.nonzero(chosen[:, ever])
    left.plot(sizes, rss[name], marker=marker)
    right.plot(columns, sizes[rows] + offset, marker, label=name)
left.set(title="How well they fit", xlabel="subset size", ylabel="residual sum of squares", xticks=sizes, ylim=0)
right.set(title="What they choose", xlabel="column, of 300", ylabel="subset size", yticks=sizes)
right.set_xticks(range(len(ever)), ever)
right.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
else:
    plt.show()
