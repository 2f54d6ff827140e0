import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

import cbirbench
from cbirbench import Batch, Outputs, Task
from cbirbench_plugins.methods import _kernel_ridge
from cbirbench_plugins.methods._region_finder import Means, RegionFinder, RegionLoss
from cbirbench_plugins.methods.class_order import order_codes
from support import picture, save


def test_codes_by_hand():
    scores = np.array([[0.2, 0.1, 0.7]])
    assert order_codes(scores, 10, True).tolist() == [[1, 0, 0, 0, 0, 0, 1, 1, 1, 0]]
    assert order_codes(scores, 10, False).tolist() == [[0, 0, 0, 0, 0, 0, 1, 1, 1, 0]]


@given(st.integers(2, 12), st.integers(0, 150), st.integers(0, 1000))
def test_distances_follow_the_order_of_as_many_classes_as_a_block_has_bits(classes, spare, seed):
    scores, bits = np.random.default_rng(seed).random((1, classes)), classes + spare
    distances = (order_codes(scores, bits, True) != order_codes(np.eye(classes), bits, False)).sum(1)
    steps, kept = np.diff(distances[np.argsort(-scores[0])]), bits // classes
    assert (steps[:kept] > 0).all() and (steps[kept:] == 0).all()


def test_a_query_whose_class_comes_second_scores_as_calculated():
    labels = np.repeat([0, 1, 2], 2)
    database, query = order_codes(np.eye(3)[labels], 9, False), order_codes(np.array([[0.1, 0.3, 0.6]]), 9, True)
    assert cbirbench.score(query, [1], database, labels)["map"] == pytest.approx((1 / 3 + 2 / 4) / 2)


def regression(count):
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(count + 9, 6)) * [1, 2, 30, 0.1, 0, 5] + 4).astype(np.float32)  # one is constant
    features[1] = features[0]
    varying = np.delete(features, 4, axis=1).astype(float)
    standard = (varying - varying[:count].mean(0)) / varying[:count].std(0)
    return features, rng.normal(size=(count, 3)), 1 + rbf_kernel(standard, standard[:count], gamma=1 / (2 * 5 * 0.8**2))


def test_kernel_ridge_agrees_with_scikit_learn():
    features, targets, kernel = regression(40)
    expected = KernelRidge(0.1, kernel="precomputed").fit(kernel[:40], targets).predict(kernel[40:])
    model = _kernel_ridge.fit(features[:40], targets, 100, 0.8, 0.1)
    assert np.allclose(_kernel_ridge.predict(model, features[40:]), expected, atol=1e-3)


def test_with_fewer_anchors_every_image_still_counts(monkeypatch):
    monkeypatch.setattr(_kernel_ridge, "_BLOCK", 7)
    features, targets, kernel = regression(40)
    train, among_anchors = kernel[:40, :10], kernel[:10, :10]
    weights = np.linalg.lstsq(train.T @ train + 0.1 * among_anchors, train.T @ targets)[0]
    model = _kernel_ridge.fit(features[:40], targets, 10, 0.8, 0.1)
    assert np.allclose(_kernel_ridge.predict(model, features[40:]), kernel[40:, :10] @ weights, atol=1e-3)


def test_identical_images_give_equal_scores_and_no_nan():
    model = _kernel_ridge.fit(np.ones((4, 3), np.float32), np.eye(2)[[0, 0, 1, 1]], 10, 1.0, 0.01)
    assert np.allclose(_kernel_ridge.predict(model, np.zeros((1, 3), np.float32)), 0.5, atol=0.01)


def test_the_region_loss_by_hand():
    """Logits of 0 cost log 2 a position, log 4 for the place and log 3 for the class. The last image has no mask."""
    loss, masks, z = RegionLoss(Task(8, 3, 3, 1)), torch.zeros(3, 1, 4, 4), torch.zeros(3, 4, 2, 2)
    loss.register_buffer("known", torch.tensor([True, True, False]))
    masks[0, 0, :2, :2], z[2] = 1, torch.rand(4, 2, 2) * 50
    batch = Batch(torch.tensor([0, 1, 2]), torch.arange(3), torch.tensor(0.0), 3, masks)
    assert loss(Outputs(z, z, z), batch).item() == pytest.approx(10 * np.log(2) + np.log(4) + np.log(3))


def test_the_region_mean_weights_positions_by_their_softmax():
    finder, values = RegionFinder(5, 2).eval().requires_grad_(False), torch.randn(2, 3, 3, 5)
    weights = finder(values)[:, 0, :, :, None].exp()
    expected = [values.sum((1, 2)) / 9, (values * weights).sum((1, 2)) / weights.sum((1, 2))]
    assert torch.allclose(Means(finder)(values), torch.cat(expected, dim=1), atol=1e-6)


def test_masks_teach_it_where_to_look_and_an_index_needs_none(small, tmp_path, bench):
    """Each image has a patch of each class. Only the one in a white frame, which the mask outlines, is its own."""
    rng, lines = np.random.default_rng(0), ["image,mask,label"]
    for number in range(120):
        image, mask = np.zeros((128, 128, 3), np.uint8), np.zeros((128, 128), np.uint8)
        for patch, corner in zip((number % 2, 1 - number % 2), rng.permutation(4), strict=False):
            y, x = 64 * (corner // 2), 64 * (corner % 2)
            if patch == number % 2:
                image[y : y + 64, x : x + 64] = mask[y : y + 64, x : x + 64] = 255
            image[y + 8 : y + 56, x + 8 : x + 56] = picture(patch, number, 48)
        save(tmp_path / f"i{number}.png", image), save(tmp_path / f"m{number}.png", mask)
        lines.append(f"i{number}.png,m{number}.png,{number % 2}")
    (tmp_path / "list.csv").write_text("\n".join(lines))
    options = small | {"dataset": "list.csv", "image_size": 128, "epochs": 30}
    table = cbirbench.run(["class-order", "class-order:region=false"], **options).set_index("variant")
    assert table["map"][""] > 0.95 and "training masks" in table["notes"][""]
    assert "training masks" not in table["notes"]["region=false"]
    assert bench("index", "list.csv", "--from", "class-order", "--out", "index").status == 0
    assert cbirbench.load("index").search(tmp_path / "i7.png")[0].matches[0].image == "i7.png"


def test_it_declines_fewer_bits_than_classes(bench, flags):
    ended = bench("run", "--methods", "class-order", "--bits", 2, *flags)
    assert ended.status == 2 and "needs a bit for each of the 3 classes" in ended.err
