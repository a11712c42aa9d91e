"""Stand-ins for solvers. They are in a module of their own so that workers can import them."""

import os
import time


def doubles(number):
    return lambda: 2 * number


def wrong(number):
    return lambda: number


def troubled(number):
    """Dies on 1, hangs on 2, raises on 3, and answers otherwise."""
    faults = {1: lambda: os._exit(1), 2: lambda: time.sleep(600), 3: lambda: 1 / 0}
    return faults.get(number, doubles(number))
