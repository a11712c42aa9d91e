"""The products of a tall F, for compiled code.

An F that is small is multiplied on the spot. One in blocks is left to `ipqp.tall`, which shares the
blocks among threads or Dask's workers. Either way, arguments and results are in the same arrays.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ipqp.kkt import callback
from ipqp.kkt.callback import NO_TICKET
from ipqp.native.jit import Floats, Ints, kernel
from ipqp.tall import Tall, blocks

FETCHED_ENTRIES = 1 << 20  # At a time, from blocks.
TIMES, TRANSPOSED_TIMES, MOMENTS, FETCH = range(4)


class Products(NamedTuple):
    long: Floats  # One for each row of F.
    short: Floats  # One for each column.
    border: Floats  # More columns, for `sum_moments`.
    moments: Floats
    chosen: Ints
    panel: Floats  # As wide as `moments`.
    F: Floats  # Empty if there is a ticket.
    ticket: int


def build(F: Tall, m: int) -> Products:
    """`m` is the width of the border."""
    (n, r), whole, ticket = F.shape, F.whole(), NO_TICKET
    some = min(n, blocks.PANEL if whole is not None else FETCHED_ENTRIES // (r + m) + 1)
    arrays = (
        *(np.empty(n), np.empty(r), np.zeros((n, m)), np.empty((r + m, r + m))),
        *(np.empty(some, np.int64), np.empty((some, r + m))),
    )
    if whole is None:
        whole = np.empty((0, r))
        shared = Products(*arrays, whole.copy(), NO_TICKET)
        ticket = callback.register(partial(_serve, F, shared), whole)
    return Products(*arrays, whole, ticket)


def _serve(F: Tall, p: Products, operation: int, count: int) -> None:
    with np.errstate(all="ignore"):  # As in compiled code. The loop looks for NaN itself.
        if operation == TIMES:
            p.long[:] = F.times(p.short)
        elif operation == TRANSPOSED_TIMES:
            p.short[:] = F.transposed_times(p.long)
        elif operation == MOMENTS:
            p.moments[:] = F.moments(p.long, p.border)
        else:
            p.panel[:count, : F.shape[1]] = F.rows(p.chosen[:count])


@kernel
def times(p: Products) -> None:
    """long = F short"""
    if p.ticket == NO_TICKET:
        blocks.times_into(p.F, p.short, p.long)
    else:
        callback.call(p.ticket, TIMES, 0)


@kernel
def transposed_times(p: Products) -> None:
    """short = F'long"""
    if p.ticket == NO_TICKET:
        blocks.transposed_times_into(p.F, p.long, p.short)
    else:
        callback.call(p.ticket, TRANSPOSED_TIMES, 0)


@kernel
def sum_moments(p: Products) -> None:
    """The upper triangle of moments = [F, border]' diag(long) [F, border]"""
    if p.ticket != NO_TICKET:
        callback.call(p.ticket, MOMENTS, 0)
        return
    for i in range(len(p.moments)):
        for k in range(len(p.moments)):
            p.moments[i, k] = 0.0
    blocks.moments_into(p.F, p.long, p.border, p.panel, p.moments)


@kernel
def fetch(p: Products, count: int) -> None:
    """The panel's first rows and columns = F[chosen[:count]]"""
    if p.ticket != NO_TICKET:
        callback.call(p.ticket, FETCH, count)
        return
    for i in range(count):
        for k in range(len(p.short)):
            p.panel[i, k] = p.F[p.chosen[i], k]
