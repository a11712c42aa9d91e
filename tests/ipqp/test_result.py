"""Results pickle as plain data, and print readably."""

import io
import pickle

import pytest

import ipqp
from tests.ipqp.problems import chain, small

RESULTS = {
    "optimal": lambda: ipqp.solve(**chain()),
    "infeasible": lambda: ipqp.solve(**small() | {"b": [99]}),
    "unbounded": lambda: ipqp.solve(None, [1.0]),
    "batch": lambda: ipqp.solve_batch(**small() | {"b": [[2], [99]]}),
}


class PlainData(pickle.Unpickler):
    def find_class(self, module, name):
        assert module == "ipqp.result" or module.startswith("numpy")
        return super().find_class(module, name)


@pytest.mark.parametrize("name", RESULTS)
def test_a_pickle_holds_plain_data_and_a_version(name):
    result = RESULTS[name]()
    loaded = PlainData(io.BytesIO(pickle.dumps(result))).load()
    assert (repr(loaded), loaded.explain()) == (repr(result), result.explain())
    assert loaded.x.tobytes() == result.x.tobytes()
    assert vars(loaded)["format_version"] == 1


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_prints_on_one_screen(name):
    lines = repr(RESULTS[name]()).splitlines()
    assert lines[0].split()[0] == "status:"
    assert len(lines) < 20
    assert max(map(len, lines)) < 100


def test_fields_are_plain_python_values():
    result = ipqp.solve(**small())
    assert (result.status, f"{result.status}", result.success) == ("optimal", "optimal", True)
    assert (type(result.objective), type(result.iterations)) == (float, int)
    with pytest.raises(TypeError, match="solve_batch"):
        result[0]
