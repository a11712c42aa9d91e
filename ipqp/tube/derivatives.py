"""Directional derivatives of the RBF and polynomial kernels, in both arguments.

A term is the function x -> D_w^o k(x, z), the derivative of order o along w at the centre z.
Its own derivative D_v^q at x, with o and q up to two, is an entry of the Gram matrix of derivative
rows. It depends on x, z, v and w through four inner products only: t, a, b and c below.
"""

from typing import Any, NamedTuple

import numpy as np

from ipqp.native.jit import Floats, Ints, entry
from ipqp.native.threads import share
from ipqp.tube.lanes import aligned, exp2, filled, inlined, load, store, width

Form = tuple[bool, float, float, int]  # Whether the kernel is the RBF, gamma, coef0, the degree.

LOG2_E = 1.4426950408889634
BLOCK = 32  # Terms whose share of the gradient is added at once, from the first-level cache.
WORK_PER_PAIR = 150  # Operations for one term at one point, besides those for each feature.
WIDEST = 16  # Lanes.


class Terms(NamedTuple):
    """The functions x -> D_w^o k(x, z), with z, w and o from the rows of these three."""

    centres: Floats
    directions: Floats
    orders: Ints


def differentiable(kernel: Any) -> bool:
    """Whether the functions here take this kernel."""
    return getattr(kernel, "name", None) in ("rbf", "poly", "linear")


def term_matrix(kernel: Any, terms: Terms, X: Floats, direction: Floats, order: int) -> Floats:
    """The derivative of each term (rows) along `direction` at each point of X (columns)."""
    out = np.empty((len(terms.orders), len(X)))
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
) -> Floats:
    """The derivative of a weighted sum of terms at each point, then its gradient if asked for."""
    out = np.empty((len(X), 1 + gradient * X.shape[1]))
    _run(kernel, terms, weights, X, direction, order, out, np.empty((0, 0)))
    return out


def _run(
    kernel: Any,
    terms: Terms,
    weights: Floats,
    X: Floats,
    v: Floats,
    order: int,
    sums: Floats,
    matrix: Floats,
) -> None:
    if not differentiable(kernel):
        raise ValueError("Only the RBF, polynomial and linear kernels have derivatives.")
    m, d = len(weights), len(v)
    if (
        not terms.centres.shape
        == terms.directions.shape
        == (m, d)
        == (len(terms.orders), X.shape[1])
    ):
        raise ValueError("The terms, their weights, the points and the direction differ in size.")
    form: Form = (False, 1.0, 0.0, 1)
    if kernel.name != "linear":
        form = (kernel.name == "rbf", float(kernel.gamma), float(kernel.coef0), int(kernel.degree))
    Z, W, weights, X, v = map(_plain, (terms.centres, terms.directions, weights, X, v))
    orders = _plain(terms.orders, np.int64)

    def task(part: slice) -> None:
        span = part.start, part.stop
        scratch = aligned((2 * (d + BLOCK) + 2, WIDEST), np.float64)
        _evaluate(form, Z, W, orders, weights, X, span, v, int(order), scratch, sums, matrix)

    share(task, len(X), len(X) * m * (WORK_PER_PAIR + 10 * d))


def _plain(array: Any, dtype: type = np.float64) -> Any:
    """The one layout that is compiled."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


@inlined
def _rbf(o: int, q: int, t: Any, a: Any, b: Any, c: float, vv: float, ww: float) -> Any:
    """The entry F, and the multiples of z - x, w and v that make its gradient in x.

    With products scaled by 2 gamma: t = |x - z|^2, a = v'(x - z), b = w'(x - z) and c = v'w.
    The term is p(b) exp(-t / 2), where p is the Hermite polynomial 1, b or b^2 - w'w.
    """
    p0, p1, p2 = (1.0 if o == 0 else -ww if o == 2 else 0.0), 1.0 * (o == 1), 1.0 * (o == 2)
    rise = b * (2 * p2) + p1
    p = (b * p2 + p1) * b + p0
    if q == 0:
        F, along_w, along_v = p, rise, p * 0.0
    elif q == 1:
        F, along_w, along_v = rise * c - a * p, a * rise * -1.0 + 2 * p2 * c, p * -1.0
    else:
        hermite = a * a - vv
        F = hermite * p - a * rise * (2 * c) + 2 * p2 * c * c
        along_w, along_v = hermite * rise - a * (4 * p2 * c), (a * p - rise * c) * 2.0
    bell = exp2(t * (-0.5 * LOG2_E))
    return F * bell, along_w * bell, along_v * bell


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


@entry
def _evaluate(
    form: Form,
    Z: Floats,
    W: Floats,
    orders: Ints,
    weights: Floats,
    X: Floats,
    span: tuple[int, int],
    v: Floats,
    q: int,
    scratch: Floats,
    sums: Floats,
    matrix: Floats,
) -> None:
    """Fill `sums`, and `matrix` unless it is empty, for a span of points. They run along lanes."""
    (m, d), step, rbf = Z.shape, width(scratch), form[0]
    gradient, unit = sums.shape[1] > 1, 2 * form[1] if rbf else 1.0
    # Rows of the scratch: the points, their gradients, a block's multiples of z and w, two spare.
    slopes, of_z, of_w, spare = d, 2 * d, 2 * d + BLOCK, 2 * d + 2 * BLOCK
    origin = np.zeros(d)  # Near the data, so that a far-off RBF problem loses no digits.
    vv = 0.0
    for k in range(d):
        origin[k] = X[span[0], k] if rbf and span[1] > span[0] else 0.0
        vv += unit * v[k] * v[k]
    products = np.zeros((m, 3))
    for j in range(m):
        vz = vw = ww = 0.0
        for k in range(d):
            vz, vw, ww = vz + v[k] * (Z[j, k] - origin[k]), vw + v[k] * W[j, k], ww + W[j, k] ** 2
        products[j, 0], products[j, 1], products[j, 2] = unit * vz, unit * vw, unit * ww
    zero, one = filled(scratch, 0.0), filled(scratch, 1.0)

    for first in range(span[0], span[1], step):
        count = min(step, span[1] - first)
        total = total_v = vx = zero
        for k in range(d):
            for i in range(step):
                scratch[k, i] = X[first + min(i, count - 1), k]
            store(scratch, (slopes + k) * WIDEST, zero)
            vx = vx + (load(scratch, k * WIDEST) - origin[k]) * (unit * v[k])
        for start in range(0, m, BLOCK):
            size = min(BLOCK, m - start)
            for row in range(size):
                j = np.uint64(start + row)
                o, t, b = orders[j], zero, zero
                if not rbf:
                    for k in range(d):
                        x = load(scratch, k * WIDEST)
                        t, b = t + x * Z[j, k], b + x * W[j, k]
                elif o == 0:
                    for k in range(d):
                        x = load(scratch, k * WIDEST) - Z[j, k]
                        t = t + x * x
                else:
                    for k in range(d):
                        x = load(scratch, k * WIDEST) - Z[j, k]
                        t, b = t + x * x, b + x * W[j, k]
                vz, c, ww = products[j, 0], products[j, 1], products[j, 2]
                if rbf:
                    F, along_w, along_v = _rbf(o, q, t * unit, vx - vz, b * unit, c, vv, ww)
                    along_z, total_v = F, total_v + along_v * weights[j]
                else:
                    F, along_z, along_w = _polynomial(form, o, q, t, vz, b, c, one)
                total = total + F * weights[j]
                store(scratch, (of_z + row) * WIDEST, along_z * weights[j])
                store(scratch, (of_w + row) * WIDEST, along_w * weights[j])
                if len(matrix):
                    store(scratch, spare * WIDEST, F)
                    line, entries = matrix[j, first:], scratch[spare]
                    for i in range(count):
                        line[i] = entries[i]
            for k in range(d if gradient else 0):
                from_z, from_w = load(scratch, (slopes + k) * WIDEST), zero
                for row in range(size):
                    j = np.uint64(start + row)
                    from_z = from_z + load(scratch, (of_z + row) * WIDEST) * Z[j, k]
                    from_w = from_w + load(scratch, (of_w + row) * WIDEST) * W[j, k]
                store(scratch, (slopes + k) * WIDEST, from_z + from_w)
        store(scratch, spare * WIDEST, total)
        store(scratch, (spare + 1) * WIDEST, total_v)
        for i in range(count):
            sums[first + i, 0] = value = scratch[spare, i]
            for k in range(d if gradient else 0):
                rest = scratch[spare + 1, i] * v[k] - value * scratch[k, i] if rbf else 0.0
                sums[first + i, 1 + k] = unit * (scratch[slopes + k, i] + rest)
