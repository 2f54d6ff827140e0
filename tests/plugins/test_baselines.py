"""The label-free baselines agree with faiss or scikit-learn, and fit their bits or decline."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score, pairwise_distances
from sklearn.preprocessing import StandardScaler, normalize
from threadpoolctl import threadpool_info, threadpool_limits

import cbirbench
from cbirbench.registry.index_codes import encode_for
from cbirbench.registry.plugins import Registry
from cbirbench.registry.recipes import resolve
from cbirbench.results.store import Store
from cbirbench.training.devices import torch_threads
from cbirbench_plugins.methods import _faiss

REGISTRY, WIDTH = Registry(), 40
METHODS = ["sign", "pca", "int8", "pq", "opq", "rabitq", "hashing-baseline"]
rng = np.random.default_rng(0)
FEATURES = (rng.normal(size=(420, WIDTH)) * 0.9 ** np.arange(WIDTH) @ rng.normal(size=(WIDTH, WIDTH)) + 2).astype("f")
TRAIN, DATABASE, QUERIES = np.split(FEATURES, [300, 400])
DATABASE[70] = DATABASE[3]


@pytest.fixture
def faiss():
    if sys.platform != "linux":
        pytest.skip("faiss cannot share a process with torch here")
    import faiss

    with threadpool_limits(1):
        yield faiss


class Given(cbirbench.Rows):
    """Features, and the images that have them."""

    labels = None

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def read(self, rows):
        return self.values[rows]

    def features(self):
        return self


def task(bits, images=300, width=WIDTH):
    return cbirbench.Task(bits, 1, images, width, has_labels=False)


def fitted(method, bits=0, train=TRAIN, seed=0, **changes):
    """Its arrays, and its distances from the queries to the database."""
    recipe, its_task = resolve(REGISTRY, method, changes), task(bits, *train.shape)
    assert recipe.declines(its_task) is None
    encoder, index = (kind() for kind in recipe.configure(its_task))
    with torch_threads(1):
        encoder.fit(Given(train), SimpleNamespace(task=its_task, seed=seed))
        index.build(codes := encode_for(index, encoder, Given(DATABASE), "database"))
    distances = index.distances(encode_for(index, encoder, Given(QUERIES), "query"))
    assert np.array_equal(distances[:, 3], distances[:, 70])
    return SimpleNamespace(arrays=encoder.state(), distances=distances, bytes=codes.bytes_per_image)


def unit_vectors(train=TRAIN, axes=None):
    """Of the training images, the database and the queries."""
    centred = map(
        StandardScaler(with_std=False).fit(normalize(train)).transform, map(normalize, (train, DATABASE, QUERIES))
    )
    return [normalize(part if axes is None else part @ axes).astype("f") for part in centred]


def all_distances(index, database, queries):
    index.add(database)
    distances, rows = index.search(queries, len(database))
    return np.take_along_axis(distances, rows.argsort(1), 1)


def assert_spans_the_leading_axes(axes, count, train):
    """That is, they are those axes times a rotation."""
    leading = PCA(count, svd_solver="full").fit(train.astype(float)).components_
    assert axes @ axes.T == pytest.approx(leading.T @ leading, abs=1e-4)


def test_sign_agrees_with_scikit_learn():
    found, centre = fitted("sign"), StandardScaler(with_std=False).fit(TRAIN).transform
    expected = WIDTH * pairwise_distances(centre(QUERIES) >= 0, centre(DATABASE) >= 0, metric="hamming")
    assert found.distances == pytest.approx(expected) and found.bytes == 5


@pytest.mark.parametrize(("images", "wanted", "kept"), [(300, 12, 12), (300, 64, WIDTH), (6, 12, 5)])
def test_pca_agrees_with_scikit_learn(images, wanted, kept):
    found = fitted("pca", train=TRAIN[:images], dimensions=wanted)
    project = PCA(kept, svd_solver="full").fit(normalize(TRAIN[:images])).transform
    expected = pairwise_distances(project(normalize(QUERIES)), project(normalize(DATABASE)), metric="cosine")
    assert found.distances == pytest.approx(expected, abs=1e-4) and found.bytes == 4 * kept


def test_int8_agrees_with_faiss(faiss):
    found, (train, database, queries) = fitted("int8"), unit_vectors()
    quantiser = faiss.ScalarQuantizer(WIDTH, faiss.ScalarQuantizer.QT_8bit)
    quantiser.train(train)
    expected = cdist(queries, quantiser.decode(quantiser.compute_codes(database)), "cosine")
    assert found.distances == pytest.approx(expected, abs=1e-5) and found.bytes == quantiser.code_size


def trained_pq(faiss, train, books, bits, seed=0):
    index = faiss.IndexPQ(train.shape[1], books, bits)
    index.pq.cp.seed, index.pq.cp.min_points_per_centroid = seed, 1
    index.train(train)
    return index


@pytest.mark.parametrize(("images", "books", "bits"), [(300, 4, 8), (100, 8, 4)])
def test_pq_agrees_with_faiss(faiss, images, books, bits):
    train, database, queries = unit_vectors(TRAIN[:images])
    index = trained_pq(faiss, train, books, bits, seed=7)
    by_l2, by_cosine = (fitted("pq", 32, TRAIN[:images], 7, metric=metric) for metric in ("l2", "cosine"))
    assert by_l2.distances == pytest.approx(all_distances(index, database, queries), abs=1e-5)
    assert by_cosine.distances == pytest.approx(cdist(queries, index.reconstruct_n(), "cosine"), abs=1e-5)
    assert by_l2.bytes == index.code_size == 4


def test_pq_pads_features_that_do_not_divide(faiss):
    spread = faiss.RemapDimensionsTransform(WIDTH, 42, True)
    train, database, queries = map(spread.apply, unit_vectors())
    expected = all_distances(trained_pq(faiss, train, 3, 8), database, queries)
    assert fitted("pq", 24, metric="l2").distances == pytest.approx(expected, abs=1e-5)


def test_opq_agrees_with_faiss_and_quantises_as_well_as_its_opq(faiss):
    found = fitted("opq", 32, TRAIN[:250], metric="l2")
    assert_spans_the_leading_axes(found.arrays["axes"], 16, normalize(TRAIN[:250]))
    train, database, queries = unit_vectors(TRAIN[:250], found.arrays["axes"])
    expected = all_distances(trained_pq(faiss, train, 8, 4), database, queries)
    assert found.distances == pytest.approx(expected, abs=1e-4) and found.bytes == 4

    def error(vectors):
        index = trained_pq(faiss, vectors, 8, 4)
        return np.square(index.sa_decode(index.sa_encode(vectors)) - vectors).sum(1).mean()

    plain = normalize(PCA(16).fit_transform(normalize(TRAIN[:250]))).astype("f")
    theirs, random = faiss.OPQMatrix(16, 8), faiss.RandomRotationMatrix(16, 16)
    theirs.pq = quantiser = faiss.ProductQuantizer(16, 8, 4)
    quantiser.cp.min_points_per_centroid = 1
    theirs.train(plain)
    random.init(0)
    assert error(train) < 1.1 * error(theirs.apply(plain)) < error(random.apply(plain))


@pytest.mark.parametrize("signs", [16, 112])
def test_rabitq_agrees_with_faiss(faiss, signs):
    found = fitted("rabitq", signs + 16)
    assert_spans_the_leading_axes(found.arrays["axes"], min(signs, WIDTH), normalize(TRAIN))
    _, database, queries = unit_vectors(axes=found.arrays["axes"])
    index = faiss.IndexRaBitQ(signs, faiss.METRIC_INNER_PRODUCT)
    index.qb = 0
    index.train(np.zeros((1, signs), "f"))  # its centre
    assert 1 - found.distances == pytest.approx(all_distances(index, database, queries), abs=1e-3)
    assert found.bytes == signs // 8 + 2


def test_hashing_baseline_agrees_with_its_authors_distance():
    found = fitted("hashing-baseline", 12)
    assert_spans_the_leading_axes(found.arrays["planes"], 12, TRAIN)
    queries, database = ((part - TRAIN.mean(0)) @ found.arrays["planes"] for part in (QUERIES, DATABASE))
    expected = cdist(expit(queries), database > 0, "cityblock")
    expected -= expit(-abs(queries)).sum(1, keepdims=True)  # the least that any code can give
    assert found.distances == pytest.approx(expected, abs=1e-4) and found.bytes == 2


@pytest.mark.parametrize("method", ["pq", "opq", "rabitq", "hashing-baseline"])
def test_each_repeat_has_its_own_seed(method):
    assert not np.allclose(*(fitted(method, 24, TRAIN[:40], seed).distances for seed in (0, 1)))


@pytest.mark.parametrize("method", METHODS)
def test_blank_and_equal_training_images_give_finite_distances(method):
    bits = 24 * REGISTRY.get("method", method).encoder.uses_bits
    for train in (np.zeros((30, WIDTH), "f"), np.tile(TRAIN[:2], (15, 1))):
        assert np.isfinite(fitted(method, bits, train).distances).all()


@pytest.mark.parametrize(
    ("method", "shape", "reason"),
    [
        ("pq", (12,), "multiple of 8"),
        ("opq", (64, 15), "at least 16 training images"),
        ("pq", (512,), "40 features cannot be divided among 64 codebooks"),
        ("rabitq", (16,), "16 bits hold a factor"),
        ("rabitq", (36,), "multiple of 8 from 24"),
        ("int8", (0, 1), "at least 2 training images"),
        ("sign", (0, 300, 5000), "past the limit of 4096"),
        ("hashing-baseline", (32, 20), "only 19 principal axes"),
    ],
)
def test_what_cannot_be_done_is_declined_with_the_reason(method, shape, reason):
    assert reason in resolve(REGISTRY, method).declines(task(*shape))


def test_without_faiss_its_methods_say_so_and_the_rest_run(bench, flags, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    alone = bench("run", "--methods", "pq", *flags)
    assert alone.status == 2 and "pip install faiss-cpu" in alone.err
    ended = bench("run", "--methods", "all", "--bits", 24, *flags, "--dry-run", "--format", "json")
    assert set(METHODS) - {row["method"] for row in ended.json} == {"pq", "opq", "rabitq"}


def test_faiss_gets_the_runs_threads_and_leaves_every_pool_as_it_was(faiss):
    with torch_threads(3):
        before = threadpool_info()
        assert _faiss.in_faiss(lambda faiss: faiss.omp_get_max_threads()) == 3
        assert threadpool_info() == before


def test_where_openmp_would_clash_faiss_runs_in_a_process_without_torch(monkeypatch):
    here = fitted("pq", 16, TRAIN[:40]).distances
    monkeypatch.setattr(_faiss, "_SHARES_THE_PROCESS", False)
    assert np.array_equal(fitted("pq", 16, TRAIN[:40]).distances, here)
    assert _faiss.in_faiss(lambda faiss: "torch" in sys.modules) is False


def test_all_run_on_embeddings_with_no_training_part_and_state_their_bytes(bench):
    labels, patients = np.arange(60) % 3, np.arange(60) // 6
    np.save("vectors.npy", FEATURES[:60])
    Path("sheet.csv").write_text(
        "image,label,patient\n" + "".join(f"{n},{labels[n]},{patients[n]}\n" for n in range(60))
    )
    options = "--dataset", "sheet.csv", "--embeddings", "vectors.npy", "--split", "leave-one-group-out"
    rows = bench("run", "--methods", ",".join(METHODS), "--bits", "24,32", *options, "--format", "json").json
    once = [("sign", None, 5), ("pca", None, 160), ("int8", None, 40)]
    expected = once + [(method, bits, bits // 8) for method in METHODS[3:] for bits in (24, 32)]
    assert len(rows) == 11 and {(row["method"], row["bits"], row["bytes"]) for row in rows} == set(expected)
    cosines = 1 - pairwise_distances(PCA().fit_transform(normalize(FEATURES[:60])), metric="cosine")
    others = patients[:, None] != patients
    each = [average_precision_score(labels[others[n]] == labels[n], cosines[n, others[n]]) for n in range(60)]
    assert next(row["map"] for row in rows if row["method"] == "pca") == pytest.approx(np.mean(each), abs=1e-5)


@pytest.mark.parametrize("method", ["sign", "int8", "pq", "rabitq", "hashing-baseline"])
def test_an_index_gives_the_distances_of_its_run_without_faiss(bench, small, method, monkeypatch):
    cbirbench.run([method], [32], **small)
    store, files = Store(Path("results")), sorted(small["dataset"].glob("*/*.png"))
    arrays = store.arrays(store.records()[0].inputs.key)
    index = cbirbench.create_index(REGISTRY.get("method", method).index)
    index.build(arrays.database_codes)
    assert bench("index", small["dataset"], "--from", method).status == 0
    monkeypatch.setitem(sys.modules, "faiss", None)
    (answer,) = cbirbench.load("index").search(files[arrays.query_rows[0]], k=len(files))
    found = {small["dataset"] / match.image: match.distance for match in answer.matches}
    expected = index.distances(arrays.query_codes[:1])[0]
    assert [found[files[row]] for row in arrays.database_rows] == pytest.approx(expected, abs=1e-3)
