"""Each vector operation, against NumPy."""

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sonostream.engine.simd import LANES, filled, load, look_up, prefetch, real, root, store, whole

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@numba.njit
def float_operations(first, second, start, number):
    a = load(first, start)
    b = load(second, start)
    total = filled(number)
    total += a
    vectors = (
        *(a + b, a - b, a * b, a / b, min(a, b), max(a, b)),
        *(a - number, number - a, 3 * a, number / b, min(a, 0), max(number, b)),
        *(total, root(a * a + 1), real(whole(a))),
    )
    results = np.empty((len(vectors), LANES), np.float32)
    for row in range(len(vectors)):
        store(results, row * LANES, vectors[row])
    return results


@given(generators, st.integers(0, 12), st.floats(-50, 50, width=32))
def test_arithmetic_on_floats_at_any_offset(rng, start, number):
    first, second = rng.normal(0, 40, (2, 20)).astype(np.float32)
    a = first[start : start + LANES]
    b = second[start : start + LANES]
    expected = [
        *(a + b, a - b, a * b, a / b, np.minimum(a, b), np.maximum(a, b)),
        *(a - number, number - a, 3 * a, number / b, np.minimum(a, 0), np.maximum(number, b)),
        *(number + a, np.sqrt(a * a + 1), np.trunc(a)),
    ]
    assert np.allclose(float_operations(first, second, start, number), expected, rtol=1e-6, atol=1e-6)


@numba.njit
def integer_operations(first, second):
    a = load(first, 0)
    b = load(second, 0)
    vectors = (a + b, a - b, a * b, a & b, a & 15, a >> 3, min(a - b, 5), max(a - b, b), 100 - a)
    results = np.empty((len(vectors), LANES), np.int32)
    for row in range(len(vectors)):
        store(results, row * LANES, vectors[row])
    return results


@given(generators)
def test_bytes_load_without_a_sign_and_compute_with_one(rng):
    first, second = rng.integers(0, 256, (2, LANES), np.uint8)
    a = first.astype(int)
    b = second.astype(int)
    expected = [a + b, a - b, a * b, a & b, a & 15, a >> 3, np.minimum(a - b, 5), np.maximum(a - b, b), 100 - a]
    assert np.array_equal(integer_operations(first, second), expected)


@numba.njit
def store_as_bytes(values, destination, start):
    prefetch(destination, start)
    store(destination, start, whole(load(values, 0)))


@given(generators, st.integers(0, 16))
def test_a_store_of_bytes_touches_only_its_own_elements(rng, start):
    values = rng.uniform(0, 255.9, LANES).astype(np.float32)
    destination = np.full((4, 6), 77, np.uint8)
    expected = destination.copy()
    expected.flat[start : start + LANES] = values.astype(np.uint8)
    store_as_bytes(values, destination, start)
    assert np.array_equal(destination, expected)


@numba.njit
def halves_of(pairs, indices, first):
    low, high = look_up(pairs, indices, first)
    results = np.empty((3, LANES), np.uint32)
    store(results, 0, low)
    store(results, LANES, high)
    store(results, 2 * LANES, high >> 28)
    return results


@given(generators, st.integers(0, 12))
def test_a_look_up_gives_both_halves_of_each_pair(rng, first):
    pairs = rng.integers(0, 2**64, 300, np.uint64)
    indices = rng.integers(0, 300, 20, np.uint32)
    chosen = pairs[indices[first : first + LANES]]
    assert np.array_equal(halves_of(pairs, indices, first), [chosen % 2**32, chosen // 2**32, chosen // 2**60])
