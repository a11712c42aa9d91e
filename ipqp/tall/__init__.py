"""Matrices with many rows and few columns, held in blocks of rows here or on other machines."""

from ipqp.tall.matrix import Tall, adopt, is_dask, outer

__all__ = ["Tall", "adopt", "is_dask", "outer"]
