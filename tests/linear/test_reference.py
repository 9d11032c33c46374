"""Linear fits against NIST's certified values, R and the textbook."""

import numpy as np
import pandas as pd
import pytest
from references.linear import close, failures_allowed
from references.published import digits, nist, results, table

import fastreg as fr

pytestmark = pytest.mark.usefixtures("both_routes")

POLYNOMIALS = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", *(f"Wampler{i}" for i in range(1, 6))]


def nist_problem(name):
    case = nist("linear")[name]
    data = {variable: np.array(values, float) for variable, values in case["data"].items()}
    columns = [term.partition("**") for term in case["design"] if term != "1"]
    return case, np.column_stack([data[variable] ** int(power or 1) for variable, _, power in columns]), data["y"]


def nist_fit(name, arrangement):
    """The case, and the fit as a batch whose every member is the problem."""
    case, X, y = nist_problem(name)
    ys, options = np.tile(y, (9, 1)), {"intercept": case["intercept"]}
    if arrangement.startswith("polyfit"):
        return case, fr.polyfit(X[:, 0], y if arrangement == "polyfit" else ys, X.shape[1], **options)
    arguments = {"alone": (X, y), "shared": (X, ys), "own": (np.tile(X, (9, 1, 1)), ys)}[arrangement]
    return case, fr.ols(*arguments, **options)


@pytest.mark.parametrize(
    ("name", "arrangement"),
    [(name, how) for name in [*POLYNOMIALS, "Longley"] for how in ("alone", "shared", "own")]
    + [(name, how) for name in POLYNOMIALS for how in ("polyfit", "polyfit batch")],
)
def test_nist(name, arrangement):
    case, fit = nist_fit(name, arrangement)
    needed = 12 if name == "Filip" and "polyfit" in arrangement else case["float64_ceiling_digits"]["coef"] - 1
    assert np.all(fit.ok)
    assert digits(fit.params, case["certified"]) >= needed
    statistics = {"stderr": "certified_sd", "rss": "rss", "sigma": "residual_sd", "r2": "r_squared"}
    for ours, theirs in statistics.items():
        assert digits(getattr(fit, ours), case[theirs]) >= (7 if name == "Filip" else 10), ours


@pytest.fixture(params=results("lm"), scope="module")
def lm(request):
    """R's results, and a function that makes our fit."""
    case = results("lm")[request.param]
    frame = table(case["data"])
    terms = [term for term in case["formula"].split(" ~ ")[1].split(" + ") if term != "0"]
    weights = case["weights"] and frame.eval(case["weights"])

    def fit(**options):
        with failures_allowed():
            return fr.ols(
                frame[terms], frame[case["response"]], intercept=case["intercept"], weights=weights, **options
            )

    return case, fit


def test_r_summary(lm):
    case, fit = lm[0], lm[1]()
    renamed = {"coef": "params", "se": "stderr", "t": "tvalues", "p": "pvalues", "vcov": "cov", "n": "n_obs"}
    renamed |= {"f": "fvalue", "f_p": "f_pvalue"}
    for name in [*renamed, "rank", "df_resid", "sigma", "rss", "r2", "adj_r2", "loglik", "aic", "bic"]:
        close(getattr(fit, renamed.get(name, name)), case[name])
    close(fit.conf_int(), case["confint95"])
    close(fit.conf_int(0.99), case["confint99"])
    assert np.isnan(fit.params).tolist() == case["aliased"]
    overall = fit.compare()
    assert [overall.df_num, overall.df_resid] == case["f_df"]
    close(overall.pvalue, case["f_p"])


@pytest.mark.parametrize("method", ["anova", "drop1"])
def test_r_tables(lm, method):
    expected, found = dict(lm[0][method]), getattr(lm[1](), method)()
    rows = [found.rows.index(term) for term in expected.pop("term")]
    for name, values in expected.items():
        close(found[name][rows], values)
    assert not np.delete(found.df, rows).any()


def test_r_diagnostics(lm):
    case, fit = lm[0], lm[1]()
    found = {
        "fitted": fit.fitted(),
        "residuals": fit.residuals(),
        "hat": fit.leverage(),
        "rstandard": fit.studentized(external=False),
        "rstudent": fit.studentized(),
        "cooks": fit.cooks_distance(),
        "durbin_watson": fit.durbin_watson(),
    }
    for name, values in found.items():
        close(values, case[name])
    if case["vif"]:
        close(fit.vif(), case["vif"]["value"])
    for kind, cov in (case["hccm"] or {}).items():
        robust = lm[1](cov=kind.upper())
        close(robust.cov, cov)
        close(robust.stderr, np.sqrt(np.diag(cov)))


def test_r_prediction(lm):
    expected, fit = lm[0]["predict"], lm[1]()
    for new in (pd.DataFrame(expected["newdata"]).iloc[:, ::-1], np.array(expected["design"])[:, lm[0]["intercept"] :]):
        close(fit.predict(new), expected["fit"])
        mean = fit.predict_interval(new, kind="mean")
        close(mean, expected["confidence95"])
        close(np.diff(mean)[:, 0] / 2 / fit.critical_values().t, expected["se_fit"])
        close(fit.predict_interval(new, weights=1), expected["prediction95"])


def test_snow():
    fit = fr.ols("area ~ depth", data=table("snow.csv"))
    found = dict(zip(["a", "b", "se_a", "se_b"], [*fit.params, *fit.stderr], strict=True))
    found |= {"ss_regression": fit.anova().ss[0], "ss_residual": fit.rss, "f": fit.fvalue, "r": fit.r}
    strict = fit.critical_values(0.01)
    found |= {"f_critical_01": strict.f, "r_critical_01": strict.r, "r_critical_05": fit.critical_values().r}
    for name, value in results("textbook")["snow"]["values"].items():
        close(found[name], value["recomputed"], 1e-12)
    assert "1.8129" in str(fit.summary())
