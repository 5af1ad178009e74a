"""Tensors of more than 2^31 elements. These take about 7 GB."""

import numpy as np
import pytest

import sampan
from support.models import model, node

ROWS, COLUMNS = (1 << 21) + 3, 1031
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def table():
    """Rows that lie 2^31 elements apart differ, since 251 is prime."""
    return np.resize(np.arange(251, dtype=np.uint8), ROWS * COLUMNS).reshape(ROWS, COLUMNS)


def run(nodes, **feeds):
    return sampan.load(model(nodes, feeds), threads=2).run(feeds)["y"]


def assert_rows(result, wanted):
    assert result.size > 1 << 31
    for start in range(0, ROWS, 1 << 16):
        rows = slice(start, start + (1 << 16))
        assert np.array_equal(result[rows], wanted(rows))


def test_an_elementwise_operator(table):
    shift = np.arange(COLUMNS).astype(np.uint8)
    assert_rows(run([node("Add", "x shift")], x=table, shift=shift), lambda rows: table[rows] + shift)


def test_a_gather_of_rows(table):
    ids = np.arange(ROWS)[::-1].copy()
    assert_rows(run([node("Gather", "x ids")], x=table, ids=ids), lambda rows: table[ids[rows]])


@pytest.mark.parametrize("kind", ["Gather", "GatherElements"])
def test_a_gather_of_single_elements(table, kind):
    ids = np.array([0, (1 << 31) - 1, 1 << 31, table.size - 1, -1, -table.size])
    np.testing.assert_array_equal(run([node(kind, "x ids")], x=table.ravel(), ids=ids), table.ravel()[ids])
