"""Write the polynomials of the vector math: `python bench/make_coefficients.py > kernels/simd/coefficients.py`."""

from mpmath import atan, atanh, chebyfit, erf, erfc, exp, expm1, log, mp, pi, sin, sqrt

mp.dps = 120
TINY = mp.mpf(10) ** -30


def in_square(function):
    return lambda z: function(sqrt(z))


def scaled_erfc(q):
    x = 4 * (1 + q) / (1 - q)
    return (1 + 2 * x) * exp(x * x) * erfc(x)


HALF_LN2 = log(2) / 2 * 1.001
LOG_RANGE = [TINY, (3 - 2 * sqrt(2)) ** 2 * 1.001]
POLYNOMIALS = {
    "EXP": ("(exp(r) - 1 - r) / r^2", lambda r: (expm1(r) - r) / r**2, [-HALF_LN2, HALF_LN2], 10),
    "EXP_SINGLE": ("the same, for float32", lambda r: (expm1(r) - r) / r**2, [-HALF_LN2, HALF_LN2 + TINY], 5),
    "LOG": ("2 (atanh(s) - s) / s^3 in s^2", in_square(lambda s: 2 * (atanh(s) - s) / s**3), LOG_RANGE, 7),
    "LOG_TAIL": (
        "2 (atanh(s) - s - s^3/3) / s^5 in s^2",
        in_square(lambda s: 2 * (atanh(s) - s - s**3 / 3) / s**5),
        LOG_RANGE,
        8,
    ),
    "SIN": ("(sin(r) - r) / r^3 in r^2", in_square(lambda r: (sin(r) - r) / r**3), [TINY, (pi / 2) ** 2 * 1.001], 8),
    "ATAN": ("(atan(t) - t) / t^3 in t^2", in_square(lambda t: (atan(t) - t) / t**3), [TINY, 0.1716], 11),
    "ERF": ("erf(x) / x in x^2", in_square(lambda x: erf(x) / x), [TINY, 1], 12),
    "ERFC": ("(1 + 2x) exp(x^2) erfc(x) in (x - 4) / (x + 4)", scaled_erfc, [-1, 0.75], 23),
}

if __name__ == "__main__":
    print('"""Chebyshev approximations, constant term first. Written by bench/make_coefficients.py."""')
    for name, (meaning, function, interval, terms) in POLYNOMIALS.items():
        print(f"\n# {meaning}\n{name} = (")
        for coefficient in chebyfit(function, interval, terms, asc=True):
            print(f"    {float(coefficient)!r},")
        print(")")
