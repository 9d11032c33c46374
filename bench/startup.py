"""Times first answers in new processes, with an empty cache and then a full one: `python -m bench.startup`."""

import os
import subprocess
import sys
import tempfile

PROGRAM = """
import time; started = time.perf_counter()
import numpy as np, fastreg as fr
x = np.linspace(0, 4, 32); y = np.exp(-x) + 0.01 * np.sin(9 * x)
{}
print(f"{{time.perf_counter() - started:.1f}} s")
"""
CALLS = {
    "`ols`": "fr.ols(x, y)",
    "`fit`": "fr.fit(lambda x, a, b: a * np.exp(-b * x), x, y, [1, 1])",
    "`fit`, with another model": "fr.fit(lambda x, a, b, c: a / (b + x) + c, x, y, [1, 1, 0])",
    "`best_subsets`": "fr.best_subsets(np.c_[x, x * x], y)",
}

with tempfile.TemporaryDirectory() as cache:
    environment = os.environ | {"FASTREG_CACHE_DIR": cache}
    print("| import and first call | first time | cached |\n|---|---|---|")
    for name, call in CALLS.items():
        command = [sys.executable, "-c", PROGRAM.format(call)]
        times = [subprocess.check_output(command, env=environment, text=True).strip() for _ in range(2)]
        print(f"| {name} | {' | '.join(times)} |")
