"""One design for many responses: its Q is formed once, and each response is only projected."""

import numpy as np

from ..inputs.batch import CHUNK_VALUES, Chunk
from ..inputs.checksums import NO_SUMS
from ..inputs.reading import Regression
from ..kernels.cpu.shared_design import GROUP, project_responses, space_needed
from ..kernels.simd.targets import LANES
from ..results.estimates import inner

SETUP_COST = 10**6  # of forming Q, in the operations that factoring each fit would take
FITS_FOR_ONE_Q = 12  # the fits of a tall design that take as long as forming its Q
_NOTHING = np.empty(0)


def is_worth_sharing(problem: Regression) -> bool:
    batch = problem.batch
    spare_fits = batch.count - (FITS_FOR_ONE_Q if batch.n * problem.k > CHUNK_VALUES else 3)
    if spare_fits <= 0 or not problem.k or batch.count * batch.n * (problem.k + 2) ** 2 <= SETUP_COST:
        return False
    return batch.shares_rows and not batch.y.shared


def _factor_in_place(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """NumPy's QR would hold three more copies."""
    from scipy.linalg import qr

    return qr(design, overwrite_a=True, mode="economic", check_finite=False)


class SharedDesign:
    """The QR of the `kept` columns of a chunk's one design, weighted and measured from its first usable row."""

    def __init__(self, chunk: Chunk, intercept: bool, kept: np.ndarray) -> None:
        x = chunk.x[0][0]
        self._root_weights = np.sqrt(chunk.effective_weights()[0])
        self.used, self._kept = self._root_weights > 0, kept
        self._origin_row = int(np.argmax(self.used)) if intercept else -1
        self.origin = np.r_[0.0, x[self._origin_row]] if intercept else np.zeros(len(kept))
        design = np.ones((len(x), len(kept)), order="F")
        design[:, int(intercept) :] = x
        design[~self.used] = 0.0
        design -= self.origin
        design *= self._root_weights[:, None]
        self._spread = np.sqrt(inner(design.T, design.T))
        q, r = _factor_in_place(design if kept.all() else design[:, kept])
        signs = np.where(np.diagonal(r) < 0, -1.0, 1.0)
        self.triangle = r * signs[:, None]
        self._effects = len(r) if kept.all() else len(kept)
        basis = np.zeros((-(-self._effects // GROUP), len(x) + len(x) % 2, GROUP))
        for j, column, sign in zip(np.flatnonzero(kept).tolist(), q.T, signs, strict=False):
            np.multiply(column, sign, out=basis[j // GROUP, : len(x), j % GROUP])
        self._basis = basis.reshape(len(basis), basis.shape[1] * GROUP)

    def inverse(self) -> np.ndarray:
        """The inverse of the triangle in the data's own origin; zero for the columns that are not kept."""
        triangle = self.triangle.copy()
        triangle[:1] += triangle[:1, :1] * self.origin[self._kept]
        inverse = np.zeros((len(self._kept), len(self._kept)))
        inverse[np.ix_(self._kept, self._kept)] = np.linalg.inv(triangle)
        return inverse

    def factors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Q as (n, k), the roots of the weights, the columns' norms, and the row that they are measured from."""
        basis = np.hstack(list(self._basis.reshape(len(self._basis), -1, GROUP)))
        return basis[: len(self.used), : len(self._kept)], self._root_weights, self._spread, self._origin_row

    def estimate(
        self,
        y: np.ndarray,
        inverse: np.ndarray,
        template: np.ndarray,
        table: np.ndarray,
        checksums: np.ndarray = NO_SUMS,
    ) -> None:
        """Fill a table of records, and any `checksums`. A response with a NaN in a used row is NONFINITE."""
        vectors = self._root_weights, inverse, self._spread, np.ascontiguousarray(template)
        space, bits = np.empty(space_needed(len(self._spread))), y.view(np.uint64)[:, :, None]
        project_responses.on(LANES)(y, self._basis, *vectors, self._origin_row, table, bits, checksums, space)

    def project(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each response's coordinates, Q'y and then the norm of its residual, and the origin it was measured from."""
        coordinates = np.empty((self._effects + 1, len(y)))
        self.estimate(y, _NOTHING, _NOTHING, coordinates)
        coordinates[-1] = np.sqrt(coordinates[-1])
        return coordinates.T, y[:, self._origin_row] * (self._origin_row >= 0)
