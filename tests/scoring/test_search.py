import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import cbirbench
from cbirbench.scoring.selection import lowest


def searched(name, database, queries, k):
    index = cbirbench.create_index(name)
    index.build(database)
    return index.search(queries, k)


@pytest.mark.parametrize("bits", [1, 12, 48, 64, 128, 192, 300])
@given(
    st.integers(0, 99), st.sampled_from([1, 63, 700, 2048, 5000]), st.sampled_from([1, 10, 100, 3000]), st.booleans()
)
def test_hamming_search_equals_an_unpacked_reference(bits, seed, rows, k, bunched):
    rng = np.random.default_rng(seed)
    codes = rng.integers(2, size=(rows + 5, bits))
    codes = codes[rng.integers(4, size=len(codes))] if bunched else codes
    reference = (codes[:5, None] != codes[5:]).sum(axis=2)
    distances, ids = searched("hamming", codes[5:], codes[:5], k)
    assert np.array_equal(ids, reference.argsort(axis=1, kind="stable")[:, :k])
    assert np.array_equal(distances, np.sort(reference, axis=1)[:, :k])


def test_hamming_search_when_every_row_is_nearer_than_the_one_before():
    database = np.arange(300) < np.repeat(np.arange(300, -1, -1), 30)[:, None]
    distances, ids = searched("hamming", database, np.zeros((70, 300)), 40)
    assert distances.tolist() == [[0] * 30 + [1] * 10] * 70
    assert ids.tolist() == [[*range(9000, 9030), *range(8970, 8980)]] * 70


@pytest.mark.parametrize(("name", "metric"), [("l1", "cityblock"), ("l2", "sqeuclidean"), ("cosine", "cosine")])
@given(st.integers(0, 99), st.sampled_from([1, 50, 1300]), st.sampled_from([2, 37, 130]), st.sampled_from([1, 7, 100]))
def test_real_search_equals_scipy(name, metric, seed, rows, width, k):
    rng = np.random.default_rng(seed)
    queries, database = rng.normal(size=(11, width)), rng.normal(size=(rows, width))
    reference = cdist(queries, database, metric)
    distances, ids = searched(name, database, queries, k)
    assert distances == pytest.approx(np.sort(reference, axis=1)[:, :k], rel=1e-4, abs=1e-4)
    assert np.take_along_axis(reference, ids, axis=1) == pytest.approx(distances, rel=1e-4, abs=1e-4)
    assert all(len(set(row)) == len(row) for row in ids.tolist())


def test_real_ties_come_in_row_order():
    assert searched("l1", [[3], [1], [3], [1], [1], [0]], [[0]], 5)[1].tolist() == [[5, 1, 3, 4, 0]]


def test_the_quantised_index_ranks_by_inner_product_with_the_sum_of_codewords():
    rng = np.random.default_rng(0)
    books, choices = rng.normal(size=(3, 256, 5)), rng.integers(256, size=(90, 3)).astype(np.uint8)
    queries = rng.normal(size=(4, 5))
    products = queries @ sum(books[m][choices[:, m]] for m in range(3)).T
    distances, ids = searched("quantised", cbirbench.QuantisedCodes(choices, books), queries, 9)
    assert np.array_equal(ids, (-products).argsort(axis=1)[:, :9])
    assert distances == pytest.approx(np.sort(-products)[:, :9], abs=1e-5)


@pytest.mark.parametrize("dtype", ["bool", "u1", "i1", "i8", "f2", "f4", "f8", ">i4"])
@pytest.mark.parametrize("bits", [1, 12, 64, 300])
def test_every_form_of_binary_codes_packs_alike(dtype, bits):
    on = np.random.default_rng(0).integers(2, size=(9, bits)).astype(bool)
    forms = [on.astype(dtype), np.asfortranarray(on.astype(dtype))] + [(2 * on - 1).astype(dtype)] * (
        dtype[0] not in "bu"
    )
    for form in forms:
        packed = cbirbench.pack(form)
        assert packed.bits == bits and np.array_equal(packed.unpack(), on) and cbirbench.pack(packed) is packed


def test_an_output_of_exactly_zero_is_bit_plus_one():
    outputs = np.array([[0.0, -0.0, -0.1, 2.0]])
    for codes in (cbirbench.sign_codes(outputs), cbirbench.pack(np.sign(outputs))):
        assert codes.unpack().tolist() == [[True, True, False, True]]


def test_misuse_of_an_index_is_named():
    index = cbirbench.create_index("hamming")
    with pytest.raises(cbirbench.InputError, match="build"):
        index.search(np.ones((1, 8)), 1)
    index.build(np.ones((3, 8)))
    with pytest.raises(cbirbench.InputError, match="k must be"):
        index.search(np.ones((1, 8)), 0)
    with pytest.raises(cbirbench.InputError, match="limit of 4096"):
        cbirbench.pack(np.ones((1, 5000)))


@pytest.mark.parametrize("bits", [12, 128, 300, 1000])
@pytest.mark.parametrize("k", [1, 20])
def test_hamming_search_where_most_of_the_database_is_skipped(bits, k):
    codes = np.random.default_rng(bits).integers(2, size=(20_040, bits), dtype=np.uint8)
    reference = cdist(codes[:37], codes[37:], "hamming").round(9)
    assert np.array_equal(searched("hamming", codes[37:], codes[:37], k)[1], reference.argsort(kind="stable")[:, :k])


@pytest.mark.parametrize("name", ["l1", "l2", "cosine"])
@pytest.mark.parametrize("width", [5, 100, 1024])
def test_equal_rows_tie_exactly_wherever_they_stand(name, width):
    vectors = np.random.default_rng(0).normal(size=(2, width))
    index = cbirbench.create_index(name)
    index.build(vectors[[0] * 203])
    assert len(np.unique(index.distances(cbirbench.RealCodes(vectors[[1] * 11])))) == 1


@given(st.lists(st.floats(width=32, allow_nan=False), min_size=1, max_size=300), st.integers(1, 300))
def test_selection_equals_a_stable_sort_for_any_floats(values, k):
    row, k = np.array([values], np.float32), min(k, len(values))
    found, rows = np.empty((1, k), np.float32), np.empty((1, k), np.int64)
    lowest(row, found, rows)
    assert np.array_equal(rows, row.argsort(kind="stable")[:, :k]) and np.array_equal(found, np.sort(row)[:, :k])
