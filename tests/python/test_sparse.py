import pickle

import numpy as np
import oarlock
import pytest
from helpers import generators, laid_out, small_integers
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from oarlock import SelectedRows


def test_repeated_ids_are_a_sum():
    gradient = SelectedRows(6, [4, 1, 4], [[1, 2], [10, 20], [3, 4]])
    merged = gradient.merge()
    assert (merged.rows.tolist(), merged.values.tolist()) == ([1, 4], [[10, 20], [4, 6]])
    assert oarlock.dot(merged.values, merged.values) == 552
    assert (gradient + gradient).merge().values.tolist() == [[20, 40], [8, 12]]
    assert gradient.merge(gradient).values.tolist() == [[20, 40], [8, 12]]
    assert SelectedRows.average([gradient, gradient]).values.tolist() == [[10, 20], [4, 6]]
    ones = SelectedRows(6, [4, 1], np.broadcast_to(1.0, (2, 2)))
    assert (ones + ones).merge().values.tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("bad", [4, -1, 2**32 + 1])
def test_an_id_out_of_range(bad):
    with pytest.raises(IndexError, match=f"id {bad} at position 1"):
        SelectedRows(4, [0, bad], np.ones((2, 2)))


@given(
    st.data(), generators, st.lists(st.integers(0, 8), max_size=20), st.sampled_from([np.float32, np.float64])
)
@settings(max_examples=50)
def test_against_numpy(data, random, ids, dtype):
    values, table = small_integers(random, (len(ids), 5), dtype), small_integers(random, (9, 5), dtype)
    dense = np.zeros_like(table)
    np.add.at(dense, ids, values)
    gradient = SelectedRows(9, ids, data.draw(laid_out(values)))
    assert_array_equal(gradient.to_dense(), dense, strict=True)

    in_place, apart, packed = data.draw(laid_out(table)), np.empty_like(table), oarlock.pack(table)
    gradient.add_to(in_place, -2)
    gradient.add_to(table, -2, out=apart)
    gradient.add_to(packed, -2)
    for result in in_place, apart, packed.to_dense():
        assert_array_equal(result, table - 2 * dense)
    for source in in_place, packed:
        assert_array_equal(oarlock.gather_rows(source, ids), apart[ids])

    gradient.update(apart, "assign")
    assert_array_equal(apart, np.where(np.isin(range(9), ids)[:, None], dense, table))


def test_it_owns_its_data_and_pickles():
    rows, values = np.array([2**40]), np.ones((1, 2), np.float32)
    gradient = SelectedRows(2**50, rows, values)
    rows[0] = values[0] = 0
    gradient.values[0, 1] = 5
    restored = pickle.loads(pickle.dumps(gradient))
    assert (restored.height, restored.rows.tolist(), restored.values.tolist()) == (2**50, [2**40], [[1, 5]])
    assert not restored.rows.flags.writeable


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda g: SelectedRows(4, [0.5], [[1]]), TypeError, "must be integers"),
        (lambda g: SelectedRows(4, np.uint64([2**63]), [[1]]), IndexError, str(2**63)),
        (lambda g: SelectedRows(4, [0, 1], [[1]]), ValueError, "2"),
        (lambda g: g + SelectedRows(5, [0], [[1]]), ValueError, r"another is of \[5, 1\]"),
        (lambda g: g.add_to(np.zeros((5, 1))), ValueError, "shape"),
        (lambda g: g.add_to(np.zeros((4, 1), np.float32)), TypeError, "f32"),
        (lambda g: g.add_to([[0.0]] * 4), TypeError, "must be an array"),
        (lambda g: g.add_to(None), TypeError, "must be an array"),
        (lambda g: g.merge(3), TypeError, "not int"),
        (lambda g: SelectedRows.average([]), ValueError, "input"),
    ],
)
def test_wrong_calls(call, error, words):
    with pytest.raises(error, match=words):
        call(SelectedRows(4, [0], [[1]]))
