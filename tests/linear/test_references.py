"""The naive references, against each other."""

from references.linear import close, exact, naive, sample, with_ones


def test_the_two_references_agree():
    rng, X, y = sample(0, 20, 3)
    weights = rng.uniform(0.5, 2, 20)
    close(naive(X, y, weights).params, exact(with_ones(X), y, weights), 1e-12)
