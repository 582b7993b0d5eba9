"""Rows are told apart exactly, whatever their hashes."""

import numpy as np

from offjax.data import distinct as module
from offjax.data.distinct import distinct, index_in


def test_rows_of_signs_are_all_told_apart():
    rng = np.random.default_rng(0)
    numbers = rng.choice(1 << 40, 300_000, replace=False)
    rows = 2.0 * (numbers[:, None] >> np.arange(40) & 1) - 1
    assert len(distinct(rows)) == len(numbers)


def test_equal_hashes_are_not_taken_for_equal_rows(monkeypatch):
    hashes = module._hashes
    monkeypatch.setattr(module, "_hashes", lambda rows, salt: hashes(rows, salt) * np.uint64(salt > 0))
    rows = np.array([[1, 2], [2, 1], [1, 2], [0, 3]])
    assert sorted(distinct(rows).tolist()) == [[0, 3], [1, 2], [2, 1]]
    assert index_in(rows[2:], rows).tolist() == [0, -1, 0, 1]


def test_numbers_match_across_types_but_do_not_wrap():
    assert index_in(np.uint8([0, 1]), np.array([256, 1])).tolist() == [-1, 1]
    assert index_in(np.array([0, 1]), np.array([-0.0, 0.5])).tolist() == [0, -1]
    assert index_in(np.float32([0.1]), np.array([0.1])).tolist() == [0]
