"""Reference data: R's and the textbook's results, which are in the repository, and NIST's, which are not."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
NIST = Path(os.environ.get("FASTREG_NIST_DIR", ROOT.parent / "shared/reference/nist"))
REAL = Path(os.environ.get("FASTREG_REAL_DIR", ROOT.parent / "shared/reference/real"))


def real_table(file):
    """A real data set that is not in the repository. Call this inside a test."""
    if not (REAL / file).exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {file}: set FASTREG_REAL_DIR to its folder")
    return pd.read_csv(REAL / file)


def results(name):
    return json.loads((ROOT / "tests/data" / f"{name}.json").read_text())


def table(file):
    """A data set, with its factors as categorical columns."""
    frame = pd.read_csv(ROOT / "examples/data" / file)
    about = next((about for about in results("datasets")["datasets"].values() if about["file"] == file), {})
    for name, levels in (about.get("factor_levels") or {}).items():
        frame[name] = pd.Categorical(frame[name].astype(str), levels)
    return frame


def nist(kind):
    """The "linear" or "nonlinear" problems by name. Call this inside a test."""
    if not (NIST / "index.json").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no NIST files: set FASTREG_NIST_DIR to their folder")
    return {name: case for name, case in json.loads((NIST / "index.json").read_text()).items() if case["kind"] == kind}


def digits(computed, certified):
    """The correct digits of the worst entry; absolute where the certified value is zero."""
    certified = np.asarray(certified, float)
    error = np.abs(computed - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(np.max(np.nan_to_num(error, nan=1)), 1e-15))
