"""Fits for many values of C, each started from the last."""

import copy
from collections.abc import Iterable
from typing import Any, TypeVar

from sklearn.base import clone

from svr.base import KernelMachine

Machine = TypeVar("Machine", bound=KernelMachine)


def fit_path(
    estimator: Machine, X: Any, y: Any, Cs: Iterable[float], sample_weight: Any = None
) -> list[Machine]:
    """A fitted copy of `estimator` for each C, in the order given.

    The fits run from the least C up. They share the kernel's cache, and each starts from the one
    before. They are the fits that `fit` would give.
    """
    if not isinstance(estimator, KernelMachine):
        raise TypeError(f"fit_path needs one of svr's estimators, not {type(estimator)}")
    Cs, model = list(Cs), clone(estimator)
    for C in Cs:
        model.set_params(C=C)._validate_params()
    data = model._training(X, y, sample_weight) if Cs else None
    models = {}
    for position in sorted(range(len(Cs)), key=Cs.__getitem__):
        model = copy.copy(model).set_params(C=Cs[position])
        model.warm_start = True
        model._train(data)
        model.warm_start = estimator.warm_start
        models[position] = model
    return [models[position] for position in range(len(Cs))]
