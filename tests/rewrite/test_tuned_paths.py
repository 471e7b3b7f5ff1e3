"""The shortcuts that make rewriting fast give the answers of the long way."""

import warnings

import numpy as np
import pytest

import netrule
from netrule.authoring.listing_reader import read_listing
from netrule.database.database import Database
from netrule.verify.differences import difference

NET = "x = input([2, 3])\na = Relu(x)\ny = Tanh(a)\noutput(y)"


def test_columns_that_were_provided_outlast_shape_inference():
    database = Database([read_listing(NET).graph], locked=True)
    database.provide(["blobs"], shapes=False, named={"name"})
    assert database.connection.sql("FROM blobs").columns == ["model", "name"]
    database.provide(["blobs"], shapes=True, named={"rank"})
    rows = database.connection.sql("SELECT name, rank FROM blobs ORDER BY name").fetchall()
    assert rows == [("a", 2), ("x", 2), ("y", 2)]


def test_rules_run_without_a_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(read_listing(NET).find("y = Relu(x)")) == 1


@pytest.mark.parametrize(
    ("expected", "actual", "agree"),
    [
        ([1, np.nan, np.inf], [1.00001, np.nan, np.inf], True),
        ([1, np.inf], [1, -np.inf], False),
        ([1, np.inf], [1, 5], False),
        ([1, np.inf], [1.01, np.inf], False),
        ([1, 2], [1, np.nan], False),
        ([1, np.nan], [1, 2], False),
        (1, 1.00001, True),
        (np.nan, np.nan, True),
        (np.inf, 1, False),
    ],
)
def test_values_that_are_not_finite_agree_only_with_themselves(expected, actual, agree):
    found = difference(np.array(expected, np.float32), np.array(actual, np.float32))
    assert (found is None) == agree


def test_a_shape_follows_from_computed_floats():
    net = netrule.NetBuilder("net")
    net.input("x", (1, 1))
    net.weight("k", np.array([1.5, 2], np.float32))
    net.op("Scale", ["k"], ["doubled"], scale=2.0)
    net.op("Cast", ["doubled"], ["sizes"], to=10)
    net.op("ConstantFill", ["sizes"], ["y"], input_as_shape=1)
    net.op("Add", ["x", "y"], ["z"])
    net.output("z")
    assert net.build().sql("SELECT shape FROM blobs WHERE name = 'y'").fetchall() == [([3, 4],)]
