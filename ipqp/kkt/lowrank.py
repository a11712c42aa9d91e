"""The back end for P = F F' + diagonal, alone or `Paired`, with rows that may be held densely.

With t = F'x as r more unknowns, the columns of F act just like rows of C. So for U = [F, C'],
G = diag(I, d[n:]) and M all that is diagonal, or 2 x 2 for a pair::

    [ M    U ] [ x ]   [ v ]
    [ U'  -G ] [ w ] = [ g ],    S = G + U' inv(M) U = R'R

That is the Woodbury formula, at O(n (r + m)^2). As it stands it fails near the optimum, where some
of M is tiny (Fine and Scheinberg 2001). It fails in two ways, with one cure each.

- A few heavy rows of U drown the rest of S in their rounding. Those rows are therefore left out of
  the sum, and folded into R by Householder reflections, whose error is that of R and not of R'R.
- x = inv(M) (v - U w) cancels. The error shows in the second block row, and is taken out by solving
  for it alone: the corrected seminormal equations (Bjorck 1987).
"""

import numpy as np
from scipy.linalg import lapack

from ipqp import memory
from ipqp.core.rows import Csr
from ipqp.core.state import EPS
from ipqp.native.jit import Floats, Ints
from ipqp.tall import Tall

MOST_LOSS = 1e-5  # The relative error that summing may leave in inv(S).
WIDEN = 16  # The heavy rows grow by this factor until that holds.
ACCURACY = 1e-9  # Of a solution. The loop refines it further if it needs to.
MOST_PASSES = 5
REFLECTED_ENTRIES = 1 << 20  # Of heavy rows at a time.
REFLECTORS = 32


class Single:
    """M = diag(d + diagonal), one variable to a row of F."""

    def __init__(self, diagonal: Floats, columns: Floats) -> None:
        self.diagonal, self.columns = diagonal, columns

    def invert(self, d: Floats, least: Floats) -> tuple[Floats, Floats, Floats | float]:
        """Write U' inv(M) U as [F, border]' diag(weights) [F, border], plus a corner for the rows.

        Returns the weights, the border and the corner. No 1 / weight is below `least`.
        """
        self._weights = 1.0 / np.maximum(d + self.diagonal, least)
        return self._weights, self.columns, 0.0

    def solve(self, v: Floats) -> Floats:
        return self._weights * v

    def multiply(self, x: Floats) -> Floats:
        """The part of P x that is not F's."""
        return self.diagonal * x

    def fold(self, x: Floats) -> Floats:
        """What F' is applied to."""
        return x

    def unfold(self, t: Floats) -> Floats:
        """The transpose of `fold`."""
        return t


class Double(Single):
    """Two variables to a row of F. In the terms of `kkt.paired`, with e the diagonal of K:

    inv(M) = [a, -a*]' [a, -a*] / (e + a D) + [1, 1]' [1, 1] / (D + D*)
    """

    def __init__(self, diagonal: Floats, columns: Floats, extra: Floats) -> None:
        super().__init__(diagonal, columns)
        self.extra, self._n = extra, len(diagonal)
        common = columns[: self._n] + columns[self._n :]
        self._common_rows = Tall.split(common) if common.any() else None

    def invert(self, d: Floats, least: Floats) -> tuple[Floats, Floats, Floats | float]:
        n, gives = self._n, (1.0 / (d + self.extra)).reshape(2, -1)
        total = gives[0] + gives[1]
        self._shares = a = gives / np.where(total > 0.0, total, 1.0)
        self._weights = 1.0 / np.maximum(self.diagonal + 1.0 / total, least)
        self._common = a[0] * gives[1]
        if self._common_rows is None:
            return self._weights, self.columns[:n], 0.0
        border = a[0, :, None] * self.columns[:n] - a[1, :, None] * self.columns[n:]
        return self._weights, border, self._common_rows.moments(self._common, np.empty((n, 0)))

    def solve(self, v: Floats) -> Floats:
        a, first, second = self._shares, v[: self._n], v[self._n :]
        t = self._weights * (a[0] * first - a[1] * second)
        common = self._common * (first + second)
        return np.concatenate((common + a[0] * t, common - a[1] * t))

    def multiply(self, x: Floats) -> Floats:
        return self.extra * x + self.unfold(self.diagonal * self.fold(x))

    def fold(self, x: Floats) -> Floats:
        return x[: self._n] - x[self._n :]

    def unfold(self, t: Floats) -> Floats:
        return np.concatenate((t, -t))


def work(n: int, r: int, m: int) -> tuple[float, float]:
    """Rough nanoseconds for a factorization and for a solve."""
    width = r + m
    return n * (width * (1 + width / 50) + 20) + width**3 / 30 + 6e4, n * (0.7 * width + 15) + 4e4


def build(F: Tall, diagonal: Floats, extra: Floats | None, C: Csr, rows: Ints) -> "Woodbury":
    """`extra` is a `Paired`'s diagonal, or None. Any of C's rows but `rows` are always pinned."""
    (n, r), m = F.shape, len(rows)
    memory.require(
        8 * (n * m * (1 if extra is None else 6) + (len(F.parts) + 4) * (r + m) ** 2),
        f"The factor for a LowRank of shape {F.shape} with {m:,} dense rows",
    )
    columns = np.zeros((n if extra is None else 2 * n, m))
    for k, i in enumerate(rows.tolist()):
        span = slice(C.indptr[i], C.indptr[i + 1])
        columns[C.indices[span], k] = C.data[span]
    base = Single(diagonal, columns) if extra is None else Double(diagonal, columns, extra)
    return Woodbury(F, base, len(columns) + rows)


class Woodbury:
    """A `hosted.Host`. `base.columns` holds the rows of C that are the unknowns `rows`."""

    def __init__(self, F: Tall, base: Single, rows: Ints) -> None:
        n = len(F)
        self.F, self.base, self._rows, self._columns = F, base, rows, Tall.split(base.columns)
        self._least = 4 * EPS * F.squares
        # The size of each row of U, with F and each row of C scaled to a norm of one.
        norms = np.einsum("ij,ij->j", base.columns, base.columns)
        sizes = np.einsum("ij,ij,j->i", base.columns, base.columns, 1.0 / (norms + (norms == 0)))
        self._sizes = F.squares / (F.squares.sum() or 1.0) + sizes.reshape(-1, n).sum(axis=0)
        self._level = 0

    def multiply(self, x: Floats) -> Floats:
        base, F = self.base, self.F
        return base.multiply(x) + base.unfold(F.times(F.transposed_times(base.fold(x))))

    def factor(self, d: Floats) -> bool:
        r, variables = self.F.shape[1], len(self._columns)
        weights, border, corner = self.base.invert(d[:variables], self._least)
        self._G = np.concatenate((np.ones(r), d[self._rows]))
        self._kept = np.flatnonzero(np.isfinite(self._G))
        if not len(self._kept):
            self._passes = 0
            return True
        live = np.count_nonzero(weights)
        while True:
            count = min((len(self._kept) + 8) * WIDEN**self._level // 8 if self._level else 0, live)
            heavy = np.argpartition(-weights * self._sizes, count - 1)[:count] if count else None
            loss, condition = self._decompose(weights, border, corner, heavy)
            if loss <= MOST_LOSS or count == live:
                break
            self._level += 1
        if count == live or loss < MOST_LOSS**2:
            self._level = max(self._level - 1, 0)
        error = EPS * max(float(np.einsum("i,i", weights, self.F.squares)), condition)
        gain = max(loss, (EPS * error) ** 0.5)
        self._passes = 1
        while error > ACCURACY and self._passes < MOST_PASSES and gain < 1.0:
            error, self._passes = error * gain, self._passes + 1
        return condition < np.inf

    def _decompose(
        self, weights: Floats, border: Floats, corner: Floats | float, heavy: Ints | None
    ) -> tuple[float, float]:
        """Find R. Return the relative error in inv(S), and the scaled condition number of S."""
        r, kept, light = self.F.shape[1], self._kept, weights
        if heavy is not None:
            light = weights.copy()
            light[heavy] = 0.0
        S = self.F.moments(light, border)
        S[r:, r:] += corner
        if len(kept) < len(S):
            S = S[np.ix_(kept, kept)]
        summed = S.diagonal() * (1.0 + 4 * EPS) + self._G[kept]
        S.flat[:: len(S) + 1] = summed
        R, broke = lapack.dpotrf(S)
        if broke:
            return np.inf, np.inf
        if heavy is not None:
            for some in np.array_split(heavy, -(-len(heavy) * len(S) // REFLECTED_ENTRIES)):
                U = np.hstack((self.F.rows(some), border[some]))[:, kept]
                U *= np.sqrt(weights[some, None])
                R = lapack.dtpqrt(0, min(REFLECTORS, len(S)), R, U, overwrite_b=True)[0]
        self._R, inverse = R, lapack.dtrtri(R)[0]
        variances = np.einsum("ij,ij->i", inverse, inverse)
        return EPS * (summed * variances).sum(), np.einsum("ij,ij,j", R, R, variances)

    def solve(self, v: Floats) -> None:
        base, F, columns, kept = self.base, self.F, self._columns, self._kept
        r, variables = F.shape[1], len(columns)
        x, w, step = base.solve(v[:variables]), *np.zeros((2, len(self._G)))
        for _ in range(self._passes):
            defect = F.transposed_times(base.fold(x))
            if columns.size:
                defect = np.concatenate((defect, columns.transposed_times(x) - v[self._rows]))
            step[kept] = lapack.dpotrs(self._R, defect[kept] - self._G[kept] * w[kept])[0]
            pull = base.unfold(F.times(step[:r]))
            if columns.size:
                pull += columns.times(step[r:])
            x -= base.solve(pull)
            w += step
        v[:variables], v[variables:] = x, 0.0
        v[self._rows] = w[r:]
