"""Summaries in a terminal and a notebook, and messages about optional packages."""

import pickle
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from wcwidth import wcswidth

import fastreg as fr
from fastreg.display import Summary, format_value

rng = np.random.default_rng(7)
NAMES = ["<b>&x", "温度（摄氏）", "line\nbreak"]  # noqa: RUF001
DATA = dict(zip(NAMES, rng.normal(size=(3, 40)), strict=True))
DATA |= {"y": sum(DATA.values()) + 0.1 * rng.normal(size=40), "g": np.arange(40) % 2}

SUMMARIES = {
    "ols": lambda **options: fr.ols(NAMES, "y", **options).summary(),
    "ridge": lambda **options: fr.ridge(NAMES, "y", **options).summary(),
    "best_subsets": lambda **options: fr.best_subsets(NAMES, "y", **options).summary(),
    "stepwise": lambda **options: fr.stepwise(NAMES, "y", **options).summary(),
}


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("summarize", SUMMARIES.values(), ids=SUMMARIES)
def test_names_stay_text_in_html(summarize, by):
    summary = summarize(data=DATA, by=by)
    page = ElementTree.fromstring(summary._repr_html_())
    assert page.find(".//b") is None
    for name in NAMES[:2]:
        assert name in summary
        assert name in "".join(page.itertext())


def test_chinese_names_line_up_and_each_takes_one_line():
    table = fr.ols(NAMES, "y", data=DATA).summary().split("\n\n")[1].splitlines()
    assert len(table) == 5
    assert len(set(map(wcswidth, table))) == 1


def test_a_batch_counts_its_statuses():
    y = rng.normal(size=(1205, 8))
    y[:3], y[3:5, 0] = np.nan, np.inf
    with pytest.warns(fr.FitWarning):
        result = fr.ols(np.arange(8), y)
    rows = [line.split()[:2] for line in result.summary().splitlines()]
    assert all(row in rows for row in (["OK", "1200"], ["TOO_FEW_POINTS", "3"], ["NONFINITE", "2"]))
    assert "1,200 OK, 3 TOO_FEW_POINTS, 2 NONFINITE" in repr(result)


@pytest.mark.parametrize("job", [fr.ols, fr.ridge, fr.best_subsets, fr.stepwise])
@pytest.mark.parametrize("shape", [(8,), (2, 8)])
def test_failed_fits_are_summarised_without_numerical_warnings(job, shape):
    with pytest.warns(fr.FitWarning):
        result = job(np.arange(8), np.full(shape, np.nan))
    assert "TOO_FEW_POINTS" in result.summary()


def test_a_long_table_says_how_much_is_left_out():
    lines = Summary({"i": np.arange(1000)}).splitlines()
    assert len(lines) < 100
    assert lines[-1] == "940 more rows"


def test_terminal_controls_are_shown_not_obeyed():
    assert format_value("a\x1b[2J") == r"a\x1b[2J"
    assert "\x1b" not in Summary("Selected: a\x1b[2J")


def test_summaries_and_tables_pickle():
    result = fr.ols(NAMES, "y", data=DATA)
    for shown in (result.summary(), result.anova()):
        assert pickle.loads(pickle.dumps(shown))._repr_html_() == shown._repr_html_()


def test_a_result_shows_its_summary_in_a_notebook():
    result = fr.ols(NAMES, "y", data=DATA)
    assert result._repr_html_() == result.summary()._repr_html_()


WITHOUT_EXTRAS = """
import importlib, sys
sys.modules.update(dict.fromkeys(["matplotlib", "xarray", "dask", "sklearn", "polars", "pyarrow"]))
import fastreg as fr
result = fr.ols("y ~ x", data={"x": [1, 2, 3], "y": [1, 2, 4]})
for call in (result.plot, result.to_xarray, lambda: importlib.import_module("fastreg.sklearn")):
    try:
        call()
    except ImportError as error:
        print(error)
"""


def test_a_missing_package_names_its_extra():
    outcome = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS], capture_output=True, text=True, check=True)
    for message, extra in zip(outcome.stdout.splitlines(), ("plot", "xarray", "sklearn"), strict=True):
        assert f"[{extra}]" in message


def test_partial_correlations_print_as_matrices():
    found = fr.partial_corr(np.random.default_rng(0).standard_normal((20, 3)))
    assert f"{found.r[0, 2]:.6g}" in repr(found)
    assert f"{found.pvalues[0, 2]:.6g}" in repr(found)
