"""Directional derivatives of the RBF and polynomial kernels, in both arguments.

A term is the function x -> D_w^o k(x, z), the derivative of order o along w at the centre z.
Its own derivative D_v^q at x, with o and q up to two, is an entry of the Gram matrix of derivative
rows. It depends on x, z, v and w through four inner products only: t, a, b and c below.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ipqp.native.jit import Floats, Ints, entry
from ipqp.native.threads import share
from ipqp.tube.lanes import BYTES, exp2, filled, inlined, load, store, width

Form = tuple[bool, float, float, int]  # Whether the kernel is the RBF, gamma, coef0, the degree.

LOG2_E = 1.4426950408889634
BLOCK = 32  # Terms whose share of the gradient is added at once, from the first-level cache.
CHAINS = 4  # Independent sums, which hide the latency of an addition.
WORK_PER_PAIR = 30  # Operations for one term at one point, besides those for each feature.
WEIGHT, WZ, VZ, CENTRE = range(4)  # Columns of a packed term. Its coordinates come last.


class Terms(NamedTuple):
    """The functions x -> D_w^o k(x, z), for each row z of `centres`.

    They come in runs: run r stops before `ends[r]`, and has `directions[r]` and `orders[r]`.
    """

    centres: Floats
    ends: Ints
    directions: Floats
    orders: Ints

    @classmethod
    def of(cls, runs: Sequence[tuple[Floats, Floats, int]]) -> "Terms":
        """From the centres, the direction and the order of each run."""
        centres, directions, orders = zip(*runs, strict=True)
        ends = np.array(list(itertools.accumulate(map(len, centres))))
        return cls(np.concatenate(centres), ends, np.array(directions), np.array(orders))


def differentiable(kernel: Any) -> bool:
    """Whether the functions here take this kernel."""
    return getattr(kernel, "name", None) in ("rbf", "poly", "linear")


def term_matrix(
    kernel: Any, terms: Terms, X: Floats, direction: Floats, order: int, rough: bool = False
) -> Any:
    """The derivative of each term (rows) along `direction` at each point of X (columns).

    With `rough`, it is worked out in float32.
    """
    out: Any = np.empty((len(terms.centres), len(X)), np.float32 if rough else np.float64)
    _run(kernel, terms, np.ones(len(out)), X, direction, order, np.empty((len(X), 1)), out)
    return out


def term_sum(
    kernel: Any,
    terms: Terms,
    weights: Floats,
    X: Floats,
    direction: Floats,
    order: int,
    gradient: bool = False,
    rough: bool = False,
) -> Floats:
    """The derivative of a weighted sum of terms at each point, then its gradient if asked for."""
    out = np.empty((len(X), 1 + gradient * X.shape[1]))
    nothing = np.empty((0, 0), np.float32 if rough else np.float64)
    _run(kernel, terms, weights, X, direction, order, out, nothing)
    return out


def _run(
    kernel: Any,
    terms: Terms,
    weights: Floats,
    X: Floats,
    v: Floats,
    order: int,
    sums: Floats,
    matrix: Any,
) -> None:
    if not differentiable(kernel):
        raise ValueError("only the RBF, polynomial and linear kernels have derivatives")
    Z, W, weights, X, v = map(_plain, (terms.centres, terms.directions, weights, X, v))
    ends, orders = _plain(terms.ends, np.int64), _plain(terms.orders, np.int64)
    m, d = len(weights), len(v)
    if (Z.shape, W.shape, X.shape[1:], ends.shape) != (
        (m, d),
        (len(orders), d),
        (d,),
        orders.shape,
    ):
        raise ValueError("the terms, their weights, the points and the direction differ in size")
    form: Form = (False, 1.0, 0.0, 1)
    if kernel.name != "linear":
        form = (kernel.name == "rbf", float(kernel.gamma), float(kernel.coef0), int(kernel.degree))

    def task(part: slice) -> None:
        span = part.start, part.stop
        _evaluate(form, Z, ends, W, orders, weights, X, span, v, int(order), sums, matrix)

    share(task, len(X), len(X) * m * (WORK_PER_PAIR + 3 * d))


def _plain(array: Any, dtype: type = np.float64) -> Any:
    """The one layout that is compiled."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


@inlined
def _rbf(o: int, q: int, t: Any, a: Any, b: Any, c: Any, vv: Any, ww: Any) -> Any:
    """The entry F, and the multiples of w and v that make its gradient in x, with (z - x) F.

    In units where k = exp(-t / 2): t = |x - z|^2, a = v'(x - z), b = w'(x - z) and c = v'w.
    The term is p(b) k, where p is the Hermite polynomial 1, b or b^2 - w'w.
    """
    bell = exp2(t * (-0.5 * LOG2_E))
    zero = bell * 0.0
    if o == 0:
        p, rise, bend = bell, zero, zero
    elif o == 1:
        p, rise, bend = bell * b, bell, zero
    else:
        bend = bell + bell
        p, rise = bell * (b * b - ww), bend * b
    if q == 0:
        return p, rise, zero
    if q == 1:
        return rise * c - a * p, bend * c - a * rise, zero - p
    hermite, twice = a * a - vv, a * (c + c)
    half = a * p - rise * c
    return hermite * p - twice * rise + bend * (c * c), hermite * rise - twice * bend, half + half


@inlined
def _power(base: Any, exponent: int, one: Any) -> Any:
    for _ in range(exponent):
        one = one * base
    return one


@inlined
def _polynomial(form: Form, o: int, q: int, t: Any, a: float, b: Any, c: float, one: Any) -> Any:
    """The entry F, and the multiples of z and w that make its gradient in x.

    With t = x'z, a = v'z, b = w'x, c = v'w and k = phi(t), the term is phi^(o)(t) b^o. Leibniz's
    rule gives F as the sum over m of C(q, m) o! / (o - m)! phi^(o + q - m) a^(q - m) b^(o - m) c^m.
    """
    _, gamma, coef0, degree = form
    base = t * gamma + coef0
    F = along_z = along_w = one * 0.0
    count = 1.0
    for m in range(min(o, q) + 1):
        n, factor = o + q - m, count
        for i in range(n):
            factor *= gamma * (degree - i)
        for i in range(q):
            factor *= c if i < m else a
        below = _power(base, degree - n - 1, one) * factor
        phi = below * base if degree > n else below
        lower = _power(b, o - m - 1, one)
        bs = lower * b if o > m else lower
        F = F + phi * bs
        along_z = along_z + below * bs * (gamma * (degree - n))
        along_w = along_w + phi * lower * float(o - m)
        count *= (q - m) * (o - m) / (m + 1)
    return F, along_z, along_w


@inlined
def _combination(lines: Any, at: int, terms: Any, column: int, zero: Any) -> Any:
    """The sum of each term's lanes, from `at` on, times one of its columns."""
    step, a, b, c, e = width(lines), zero, zero, zero, zero
    for i in range(0, len(terms) - CHAINS + 1, CHAINS):
        j = np.uint64(i)
        a = a + load(lines, at + i * step) * terms[j, column]
        b = b + load(lines, at + (i + 1) * step) * terms[j + np.uint64(1), column]
        c = c + load(lines, at + (i + 2) * step) * terms[j + np.uint64(2), column]
        e = e + load(lines, at + (i + 3) * step) * terms[j + np.uint64(3), column]
    return (a + b) + (c + e)


@entry
def _evaluate(
    form: Form,
    Z: Floats,
    ends: Ints,
    W: Floats,
    orders: Ints,
    weights: Floats,
    X: Floats,
    span: tuple[int, int],
    v: Floats,
    q: int,
    sums: Floats,
    matrix: Any,
) -> None:
    """Fill `sums`, and `matrix` unless it is empty, for a span of points, which run along lanes.

    The work is done in the precision of `matrix`.
    """
    (m, d), step, rbf = Z.shape, width(matrix), form[0]
    gradient, unit = sums.shape[1] > 1, np.sqrt(2 * form[1]) if rbf else 1.0
    origin = np.zeros(d)  # Near the data, so that a far-off RBF problem loses no digits.
    for k in range(d if rbf and m else 0):
        origin[k] = Z[0, k]
    packed = np.zeros((m + CHAINS, CENTRE + d), matrix.dtype)
    runs = np.zeros((len(ends), 3), matrix.dtype)  # v'w, v'v and w'w.
    j = 0
    for r in range(len(ends)):
        for k in range(d):
            runs[r, 0] += unit * unit * v[k] * W[r, k]
            runs[r, 1] += (unit * v[k]) ** 2
            runs[r, 2] += (unit * W[r, k]) ** 2
        while j < min(ends[r], m):
            wz = vz = 0.0
            for k in range(d):
                z = packed[j, CENTRE + k] = unit * (Z[j, k] - origin[k])
                wz, vz = wz + unit * W[r, k] * z, vz + unit * v[k] * z
            packed[j, WEIGHT], packed[j, WZ], packed[j, VZ] = weights[j], wz, vz
            j += 1
    # A vector each for: the points, their gradients, a block's multiples of z, and two to spare.
    slopes, of_z, spare = d * step, 2 * d * step, (2 * d + BLOCK + CHAINS) * step
    work = np.zeros(spare + 3 * step, matrix.dtype)
    work = work[-np.intp(work.ctypes.data) % BYTES // matrix.itemsize :]
    zero, one = filled(work, 0.0), filled(work, 1.0)

    for first in range(span[0], span[1], step):
        count = min(step, span[1] - first)
        total = total_v = vx = zero
        for k in range(d):
            for i in range(step):
                work[k * step + i] = unit * (X[first + min(i, count - 1), k] - origin[k])
            store(work, slopes + k * step, zero)
            vx = vx + load(work, k * step) * (unit * v[k])
        start = 0
        for r in range(len(ends)):
            o, c, vv, ww, end = orders[r], runs[r, 0], runs[r, 1], runs[r, 2], min(ends[r], m)
            total_w = wx = zero
            for k in range(d):
                wx = wx + load(work, k * step) * (unit * W[r, k])
            while start < end:
                size = min(BLOCK, end - start)
                for row in range(size):
                    term, t = packed[np.uint64(start + row)], zero
                    if rbf:
                        for k in range(d):
                            x = load(work, k * step) - term[np.uint64(CENTRE + k)]
                            t = t + x * x
                        F, along_w, along_v = _rbf(o, q, t, vx - term[VZ], wx - term[WZ], c, vv, ww)
                        along_z, total_v = F, total_v + along_v * term[WEIGHT]
                    else:
                        for k in range(d):
                            t = t + load(work, k * step) * term[np.uint64(CENTRE + k)]
                        F, along_z, along_w = _polynomial(form, o, q, t, term[VZ], wx, c, one)
                    total, total_w = total + F * term[WEIGHT], total_w + along_w * term[WEIGHT]
                    store(work, of_z + row * step, along_z * term[WEIGHT])
                    if len(matrix) and count == step:
                        store(matrix, (start + row) * len(X) + first, F)
                    elif len(matrix):
                        store(work, spare, F)
                        for i in range(count):
                            matrix[start + row, first + i] = work[spare + i]
                for row in range(size, size + CHAINS - 1):
                    store(work, of_z + row * step, zero)
                block = packed[start : start + size + CHAINS - 1]
                for k in range(d if gradient else 0):
                    more = _combination(work, of_z, block, CENTRE + k, zero)
                    store(work, slopes + k * step, load(work, slopes + k * step) + more)
                start += size
            for k in range(d if gradient else 0):
                at = slopes + k * step
                store(work, at, load(work, at) + total_w * (unit * W[r, k]))
        store(work, spare, total)
        store(work, spare + step, total_v)
        for i in range(count):
            sums[first + i, 0] = value = work[spare + i]
            for k in range(d if gradient else 0):
                rest = work[spare + step + i] * unit * v[k] - value * work[k * step + i]
                sums[first + i, 1 + k] = unit * (work[slopes + k * step + i] + (rest if rbf else 0))
