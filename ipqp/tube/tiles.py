"""Compiled kernel evaluation.

Every kernel here is a curve of a sum over the features. `Form` names the sum and the curve.
"""

from typing import Any

import numpy as np

from ipqp.native.jit import Floats, Ints, entry, kernel
from ipqp.tube.lanes import BYTES, exp2, filled, inlined, load, store, width

RBF, LAPLACIAN, POLYNOMIAL, SIGMOID = range(4)
PRODUCTS, SQUARES, DISTANCES = range(3)
Form = tuple[int, float, float, int]  # The family, gamma, coef0 and the degree.

LOG2_E = 1.4426950408889634
CENTRES = 4  # Per tile. Their sums take eight registers.
PANEL_BYTES = 16384  # The transposed rows in use stay in the first-level cache.
# |x|^2 + |y|^2 - 2 x'y takes half the work of |x - y|^2, but loses gamma |x|^2 roundings.
# It is used while that is below these, on average and at worst.
MEAN_LOSS, WORST_LOSS = 12.0, 2000.0


@inlined
def _curve(form: Form, sums: Any, like: Any) -> Any:
    """The kernel, from |x - y|^2 / -2 (RBF), -|x - y| (Laplacian) or x'y."""
    family, gamma, coef0, degree = form
    if family <= LAPLACIAN:
        return exp2(sums * (gamma * LOG2_E * (2 if family == RBF else 1)))
    base = sums * gamma + coef0
    if family == SIGMOID:
        rising = exp2(min(base * (2 * LOG2_E), 0.0))
        falling = exp2(min(base * (-2 * LOG2_E), 0.0))
        return (rising - falling) / (rising + falling)
    value = filled(like, 1.0)
    while degree:
        if degree & 1:
            value = value * base
        base = base * base
        degree >>= 1
    return value


@inlined
def _tile(terms: int, panels: Any, at: int, centres: Any, j: int) -> Any:
    """The sums between one panel of rows and centres j to j + 3. Both end with their bias."""
    d, step = centres.shape[1] - 1, width(panels)
    u, v, w, z = centres[j], centres[j + 1], centres[j + 2], centres[j + 3]
    bias = load(panels, at + d * step)
    a, b, c, e = bias + u[d], bias + v[d], bias + w[d], bias + z[d]
    if terms == PRODUCTS:
        for k in range(d):
            x = load(panels, at + k * step)
            a, b, c, e = a + x * u[k], b + x * v[k], c + x * w[k], e + x * z[k]
    elif terms == SQUARES:
        for k in range(d):
            x = load(panels, at + k * step)
            p, q, r, s = x - u[k], x - v[k], x - w[k], x - z[k]
            a, b, c, e = a + p * p, b + q * q, c + r * r, e + s * s
        a, b, c, e = a * -0.5, b * -0.5, c * -0.5, e * -0.5
    else:
        for k in range(d):
            x = load(panels, at + k * step)
            a, b, c, e = a - abs(x - u[k]), b - abs(x - v[k]), c - abs(x - w[k]), e - abs(x - z[k])
    return a, b, c, e


@kernel
def _choose_terms(form: Form, Y: Floats, columns: Ints, origin: Floats, single: bool) -> int:
    """The cheapest sum that is accurate near these centres. Sets the origin to measure from."""
    family, gamma, _, _ = form
    m, d = len(columns), len(origin)
    if family > LAPLACIAN:
        return PRODUCTS
    for j in columns:
        for k in range(d):
            origin[k] += Y[j, k] / m
    total = worst = 0.0
    for j in columns:
        square = 0.0
        for k in range(d):
            square += (Y[j, k] - origin[k]) ** 2
        total, worst = total + square, max(worst, square)
    if family == RBF and gamma * total <= MEAN_LOSS * m and gamma * worst <= WORST_LOSS:
        return PRODUCTS
    if not single:  # Differences of the data as given are exact.
        for k in range(d):
            origin[k] = 0.0
    return SQUARES if family == RBF else DISTANCES


@kernel
def _pack(x: Floats, origin: Floats, biased: bool, out: Any, at: int, step: int) -> None:
    """Write a point, measured from the origin, and then its bias."""
    square = 0.0
    for k in range(len(origin)):
        value = x[k] - origin[k]
        out[np.uint64(at + k * step)] = value
        square += value * value
    out[at + len(origin) * step] = -0.5 * square if biased else 0.0


@entry
def evaluate(
    form: Form,
    X: Floats,
    rows: Ints,
    Y: Floats,
    columns: Ints,
    weights: Any,
    out: Any,
) -> None:
    """With K = kernel(Y[columns], X[rows]): out = weights' K, or K itself if there are no weights.

    The work is done in the precision of `out`. Rows run along the lanes, in transposed panels.
    """
    n, m, d, step = len(rows), len(columns), X.shape[1], width(out)
    origin = np.zeros(d)
    terms = _choose_terms(form, Y, columns, origin, out.itemsize == 4)
    biased = form[0] == RBF and terms == PRODUCTS
    padded = (m + CENTRES - 1) // CENTRES * CENTRES
    packed = np.empty(padded * (d + 1), out.dtype)
    for j in range(padded):
        _pack(Y[columns[min(j, m - 1)]], origin, biased, packed, j * (d + 1), 1)
    centres = packed.reshape(padded, d + 1)
    factors = np.zeros(padded, out.dtype)
    for j in range(len(weights)):
        factors[j] = weights[j]

    span = max(PANEL_BYTES // (BYTES * (d + 2)), 1) * step
    panels = np.zeros(span * (d + 1) + step, out.dtype)
    panels = panels[-np.intp(panels.ctypes.data) % BYTES // out.itemsize :]
    results = np.zeros((CENTRES, span), out.dtype)
    for first in range(0, n, span):
        count = min(span, n - first)
        for i in range(count):
            at = (i - i % step) * (d + 1) + i % step
            _pack(X[rows[first + i]], origin, biased, panels, at, step)
        for j in range(0, m, CENTRES):
            for i in range(0, count, step):
                a, b, c, e = _tile(terms, panels, i * (d + 1), centres, j)
                a, b = _curve(form, a, out), _curve(form, b, out)
                c, e = _curve(form, c, out), _curve(form, e, out)
                if len(weights):
                    a = a * factors[j] + b * factors[j + 1] + c * factors[j + 2]
                    store(results, i, load(results, i) + (a + e * factors[j + 3]))
                else:
                    store(results, i, a)
                    store(results, span + i, b)
                    store(results, 2 * span + i, c)
                    store(results, 3 * span + i, e)
            if not len(weights):
                for k in range(min(CENTRES, m - j)):
                    _drain(results[k], out[j + k, first:], count)
        if len(weights):
            _drain(results[0], out[0, first:], count)
            for i in range(span):
                results[0, i] = 0.0


@inlined
def _drain(source: Any, target: Any, count: int) -> None:
    whole = count - count % width(source)
    for i in range(0, whole, width(source)):
        store(target, i, load(source, i))
    for i in range(whole, count):
        target[i] = source[i]


@entry
def finish(form: Form, sums: Floats, row_bias: Floats, column_bias: Floats) -> None:
    """Turn sums that were made elsewhere, plus their biases, into kernel values."""
    m, step = sums.shape[1], width(sums)
    line = np.zeros(m + step)
    for i in range(len(sums)):
        for j in range(m):
            line[j] = sums[i, j] + (row_bias[i] + column_bias[j])
        for j in range(0, m, step):
            store(line, j, _curve(form, load(line, j), line))
        _drain(line, sums[i], m)


Compressed = tuple[Ints, Ints, Floats]  # The indptr, indices and data of a sparse matrix.


@entry
def add_overlaps(by_row: Compressed, by_feature: Compressed, absolute: bool, sums: Floats) -> None:
    """Add x y, or |x| + |y| - |x - y|, over the features where two sparse points are both set."""
    starts, features, xs = by_row
    firsts, others, ys = by_feature
    for i in range(len(sums)):
        line = sums[i]
        for p in range(starts[i], starts[i + 1]):
            x, feature = xs[p], features[p]
            for q in range(np.uint64(firsts[feature]), np.uint64(firsts[feature + 1])):
                y = ys[q]
                line[np.uint64(others[q])] += abs(x) + abs(y) - abs(x - y) if absolute else x * y
