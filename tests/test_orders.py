"""The algebra of stored orders, against numpy."""

from itertools import permutations

import numpy as np
import pytest

from layoutopt.algebra import orders
from layoutopt.algebra.sizes import Expressions, quotient, unknown

SHAPES = [(2, 3, 4), (2, 1, 2, 3), (2, 2, 2, 2)]


def stored(array, order):
    move = orders.move(orders.LOGICAL, order) if order else None
    return array.reshape(move.shape).transpose(move.perm).ravel() if move else array.ravel()


@pytest.mark.parametrize("shape", SHAPES)
def test_orders_are_equal_exactly_when_the_bytes_are(shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    for first, second in permutations(permutations(range(len(shape))), 2):
        a, b = orders.from_vector(first, shape), orders.from_vector(second, shape)
        np.testing.assert_array_equal(stored(array, a), array.transpose(first).ravel())
        assert (a == b) == np.array_equal(stored(array, a), stored(array, b))
        if a != b:
            move = orders.move(a, b)
            np.testing.assert_array_equal(
                stored(array, a).reshape(move.shape).transpose(move.perm).ravel(), stored(array, b)
            )


@pytest.mark.parametrize("shape", SHAPES)
def test_an_order_passes_through_a_view(shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    for perm in permutations(range(len(shape))):
        view = array.transpose(perm)
        for vector in permutations(range(len(shape))):
            order = orders.through(orders.from_vector(vector, view.shape), view.shape, perm)
            np.testing.assert_array_equal(stored(array, order), view.transpose(vector).ravel())


def test_an_order_that_cuts_across_axes_has_no_factors():
    order = orders.from_vector((1, 0), (6, 4))
    assert orders.factors(order, (4, 6)) is None
    assert orders.stored_shape(order, (2, 12)) == (4, 2, 3)
    assert orders.move(order, orders.from_vector((1, 0), (4, 6))) is None


def test_a_symbolic_size_equals_only_what_it_equals_in_every_run():
    a, b, expressions = unknown(1), unknown(1), Expressions()
    assert a != b
    assert a != 1
    assert quotient(a * b * 6, b * 2) == a * 3
    assert quotient(a * 6, 4) is None
    assert expressions.add(expressions.add(a, 2), -2) == a
    assert expressions.divide(a, 2) == expressions.divide(a, 2) != expressions.divide(b, 2)
