"""Fits of whole-curve models: every option, and real data beside SciPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from references.curves import START, X, decay, decays, untraceable
from references.published import real_table
from scipy.integrate import odeint
from scipy.optimize import curve_fit, least_squares
from scipy.special import xlogy

import fastreg as fr


def blurred(x, a, b, c):
    return np.convolve(decay(x, a, b, 0), [0.6, 0.3, 0.1])[: len(x)] + c


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "poisson"},
        {"loss": "huber"},
        {"loss": "cauchy", "loss_scale": 3.0},
        {"bounds": {"b": (0.2, 0.9)}},
        {"fixed": {"c": np.linspace(8, 12, 11)}},
        {"sigma": 1 + X},
        {"precision": "single"},
    ],
    ids=str,
)
def test_options_give_what_differences_do(options):
    y = np.random.default_rng(0).poisson(blurred(X, 100, 1, 10), (11, len(X))).astype(float)
    y[3, 5] = np.nan
    fits, slow = (fr.fit(model, X, y, START, **options) for model in (blurred, untraceable(blurred)))
    assert (fits.path, slow.path) == ("traced", "finite differences")
    np.testing.assert_allclose([fits.params, fits.stderr], [slow.params, slow.stderr], rtol=2e-3)
    np.testing.assert_allclose(fits.conf_int(method="profile")[:2], slow.conf_int(method="profile")[:2], rtol=5e-3)


def test_threads_and_neighbours_change_no_bit():
    y = decays(3000)
    one, two = (fr.fit(blurred, X, y, START, threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal(one.params, two.params)
    alone = fr.fit(blurred, X, y[1234], START)
    np.testing.assert_array_equal(alone.params, one.params[1234])
    np.testing.assert_allclose(alone.history().cost[-1], alone.rss)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(alone)).predict(X), blurred(X, *alone.params))


def test_groups_of_unequal_length_are_each_fitted_alone():
    y, lengths = decays(3), [24, 23, 15]
    table = pd.concat(pd.DataFrame({"g": g, "x": X[:n], "y": y[g, :n]}) for g, n in enumerate(lengths))
    grouped = fr.fit(lambda x, a, b, c: blurred(x[::-1], a, b, c)[::-1], "x", "y", START, data=table, by="g")
    assert grouped.path == "traced"
    for g, n in enumerate(lengths):
        expected = curve_fit(lambda x, a, b, c: blurred(x[::-1], a, b, c)[::-1], X[:n], y[g, :n], START)[0]
        np.testing.assert_allclose(grouped.params[g], expected, rtol=1e-5)
    np.testing.assert_allclose((grouped.residuals() ** 2).sum(), grouped.rss.sum())


def test_lifetimes_of_real_pixels():
    table = real_table("flim.csv")
    t, response, counts = table.ns.to_numpy(), (table.irf / table.irf.sum()).to_numpy(), table.iloc[:, 2:].T.to_numpy()
    inside = (np.arange(256) >= 20) & (np.arange(256) <= 225)

    def model(t, a, tau, c):
        return np.convolve(a * np.exp(-t / tau), response)[: len(t)] + c

    def deviance_roots(params, y):
        mean = model(t, *params)[inside]
        return np.sign(y - mean) * np.sqrt(2 * np.abs(xlogy(y, y / mean) - y + mean))

    fits = fr.fit(model, t, counts, [100, 2, 1], loss="poisson", weights=inside)
    assert fits.path == "traced" and fits.ok.all()
    for i in range(0, 226, 45):
        found = least_squares(deviance_roots, [100, 2, 1], args=(counts[i, inside],), bounds=(0, np.inf), ftol=1e-13)
        np.testing.assert_allclose(fits.cost[i], 2 * found.cost, rtol=1e-7)


def test_the_perfusion_phantom_is_recovered():
    table = real_table("dce.csv")

    def tofts(x, ktrans, ve, vp):
        minutes, artery = x["seconds"].to_numpy() / 60, x["artery"].to_numpy()
        residue = np.exp(-ktrans / ve * minutes)
        tissue = np.convolve(artery, residue)[: len(minutes)] - 0.5 * (artery + artery[0] * residue)
        return vp * artery + ktrans * (minutes[1] - minutes[0]) * tissue

    fits = fr.fit(tofts, ["seconds", "artery"], "tissue", [0.1, 0.2, 0.02], data=table, by="voxel")
    assert fits.path == "traced", fits.path_reason
    truth = table.groupby("voxel")[["ktrans", "ve", "vp"]].first()
    np.testing.assert_allclose(fits.params, truth, rtol=0.1, atol=0.005)  # the phantom's own tolerance
    for voxel, rows in table.groupby("voxel"):
        np.testing.assert_allclose(fits.params[voxel], curve_fit(tofts, rows, rows.tissue, [0.1, 0.2, 0.02])[0], 1e-4)


def test_a_real_impedance():
    table = real_table("impedance.csv").query("imaginary < 0")
    omega, z, start = 2 * np.pi * table.hertz.to_numpy(), (table.real + 1j * table.imaginary), [0.01, 0.01, 0.1, 0.002]

    def randles(omega, series, transfer, capacitance, warburg):
        return series + 1 / (1j * omega * capacitance + 1 / (transfer + warburg * (1 - 1j) / np.sqrt(omega)))

    def parts(values):
        return np.r_[np.real(values), np.imag(values)]

    fit = fr.fit(randles, omega, z.to_numpy(), start)
    params, cov = curve_fit(lambda *given: parts(randles(*given)), omega, parts(z), start, ftol=1e-14, xtol=1e-14)
    assert (fit.path, fit.n_obs) == ("traced", 2 * len(z))
    np.testing.assert_allclose([fit.params, fit.stderr], [params, np.sqrt(np.diag(cov))], rtol=1e-4)
    np.testing.assert_allclose(fit.fitted(), randles(omega, *fit.params))


def test_theophylline_by_its_ode():
    table = real_table("theoph.csv").drop(index=[7, 30, 31])

    def integrated(t, ka, ke, c0):
        return odeint(lambda y, t: [-ka * y[0], ka * y[0] - ke * y[1]], [c0, 0], t)[:, 1]

    fits = fr.fit(integrated, "Time", "conc", [1.5, 0.1, 10], data=table, by="Subject")
    assert fits.path == "traced" and fits.ok.all()
    for i, (_, rows) in enumerate(table.groupby("Subject")):
        params, cov = curve_fit(
            lambda t, ka, ke, c0: c0 * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t)),
            *(rows.Time.to_numpy(), rows.conc, [1.5, 0.1, 10]),
            ftol=1e-14,
        )
        np.testing.assert_allclose([fits.params[i], fits.stderr[i]], [params, np.sqrt(np.diag(cov))], rtol=2e-4)


def test_shuffled_rows_are_named_as_a_cause():
    order = np.random.default_rng(0).permutation(24)
    with pytest.warns(fr.FitWarning, match="sort the rows by x"):
        fr.fit(lambda x, a: a * np.cumsum(x), X[order], np.cumsum(X)[order], [1])
