"""Each plot draws the right numbers on the axes that it is given."""

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

pyplot.switch_backend("agg")
rng = np.random.default_rng(8)
T = np.linspace(0, 5, 30)
X = rng.normal(size=(30, 4))
Y = 2 * X[:, 0] - X[:, 2] + 0.3 * rng.normal(size=30)
STACK = rng.uniform(1, 2, (5, 6, 1)) * T + rng.normal(size=(5, 6, 30))
NAMED = {"$a^$": X[:, 0], "_b": X[:, 2], "y": Y, "g": np.array(["$p^$", "q"] * 15)}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def line(ax, label):
    return next(drawn for drawn in ax.lines if drawn.get_label() == label)


PLOTS = {
    "line": lambda **options: fr.ols("$a^$", "y", data=NAMED).plot(**options),
    "several columns": lambda **options: fr.ols(X, Y).plot(**options),
    "residuals": lambda **options: fr.ols(X, Y).plot("residuals", **options),
    "qq": lambda **options: fr.ols(X, Y).plot("qq", **options),
    "image": lambda **options: fr.ols(T, STACK).plot(**options),
    "groups": lambda **options: fr.ols("$a^$", "y", data=NAMED, by="g").plot(**options),
    "rolling": lambda **options: fr.rolling_ols(T, Y, 5).plot(**options),
    "histogram": lambda **options: fr.ols(T, STACK[None]).plot(**options),
    "subsets": lambda **options: fr.best_subsets(["$a^$", "_b"], "y", data=NAMED).plot(**options),
    "stepwise": lambda **options: fr.stepwise(["$a^$", "_b"], "y", data=NAMED).plot(**options),
    "ridge": lambda **options: fr.ridge(["$a^$", "_b"], "y", data=NAMED).plot(**options),
}


@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_a_plot_uses_the_given_axes_whatever_the_names(plot):
    figure, ax = pyplot.subplots()
    assert plot(ax=ax) is ax
    figure.canvas.draw()
    assert ax.has_data()
    assert ax.get_xlabel()
    assert pyplot.get_fignums() == [figure.number]


def test_a_curve_has_its_data_and_both_bands():
    result = fr.fit(lambda t, a, b: a * t**b, T + 1, STACK[0, 0], [1, 1])
    ax = result.plot()
    grid, curve = line(ax, "fit").get_data()
    assert_array_equal(line(ax, "data").get_ydata(), STACK[0, 0])
    assert_allclose(curve, result.predict(grid))
    for band, kind in zip(ax.collections, ("observation", "mean"), strict=True):
        assert_allclose(band.get_paths()[0].vertices[:, 1].max(), result.predict_interval(grid, kind).max())


@pytest.mark.parametrize(
    ("x", "scale"),
    [(T + 0.01, "linear"), (np.geomspace(1e-9, 1e-4, 30), "log"), (np.r_[0, 3.0 ** T[:29] ** 1.4], "symlog")],
)
def test_a_dilution_series_gets_a_logarithmic_axis(x, scale):
    assert fr.ols(x, Y).plot().get_xscale() == scale


def test_a_map_masks_failed_fits():
    stack = STACK.copy()
    stack[1, 2] = np.nan
    with pytest.warns(fr.FitWarning):
        result = fr.ols(T, stack)
    image = result.plot(name="Intercept").images[0].get_array()
    assert_array_equal(image.mask, ~result.ok)
    assert_array_equal(image.filled(np.nan), result["Intercept"])


def test_labelled_batches_are_drawn_on_their_coordinates():
    stack = xr.DataArray(STACK, {"lat": np.arange(5) * 10.0, "lon": np.arange(6) + 100, "t": T}, ("lat", "lon", "t"))
    ax = fr.ols("t", stack).plot()
    assert (ax.get_xlabel(), ax.get_xlim(), ax.get_ylim()) == ("lon", (99.5, 105.5), (-5, 45))
    assert_array_equal(fr.rolling_ols("t", stack[0, 0], 5).plot().lines[0].get_xdata(), T)


def test_one_fit_of_a_batch_is_chosen_by_position_or_label():
    assert_array_equal(line(fr.ols(T, STACK).plot(fit=(1, 2)), "data").get_ydata(), STACK[1, 2])
    grouped = fr.ols(T, Y, by=NAMED["g"])
    assert_array_equal(line(grouped.plot(fit="q"), "data").get_ydata(), Y[1::2])
    for result, fit in ((grouped, "r"), (grouped, None), (fr.ols(T, STACK), 1), (fr.ols(T, Y, by=(T > 2) + 5), 0)):
        with pytest.raises(ValueError, match="fit="):
            result.plot("residuals", fit=fit)


def test_the_subset_map_shows_the_masks_and_the_criterion():
    table = fr.best_subsets(X, Y, nbest=2)
    ax = table.plot("cp")
    assert_array_equal(ax.collections[0].get_array() > 0, table.masks.T)
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), table.cp)


def test_the_stepwise_path_names_its_moves():
    ax = fr.stepwise(X, Y, criterion="bic").plot()
    assert [label.get_text() for label in ax.get_xticklabels()] == ["start", "+ x1", "+ x3"]


def test_the_ridge_trace_is_of_standardised_coefficients():
    path = fr.ridge(X, Y, [0, 1, 10])
    assert_allclose(path.plot().lines[0].get_ydata(), path["x1"] * X[:, 0].std())


@pytest.mark.parametrize("job", [fr.ols, fr.ridge, fr.best_subsets, fr.stepwise])
def test_a_failed_fit_draws_empty_axes(job):
    with pytest.warns(fr.FitWarning):
        result = job(T, T * np.nan)
    ax = result.plot()
    ax.figure.canvas.draw()
    assert ax.get_xlabel()
