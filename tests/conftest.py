"""Settings and fixtures shared by all the tests."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# No deadline: the first example may have to compile.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
os.environ["MPLBACKEND"] = "agg"


@pytest.fixture(scope="session")
def public_data():
    """The folder that holds maros_meszaros/, netlib/ and mpc/."""
    if "IPQP_DATA" not in os.environ:
        pytest.skip("IPQP_DATA does not name a folder of the public test problems")
    return Path(os.environ["IPQP_DATA"])
