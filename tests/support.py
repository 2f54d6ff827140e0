"""Generated images and small plugins that many tests use."""

import os
import textwrap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

FLAT = "return (outputs.z - 5).square().mean()"  # a loss that gives every image one code
REPOSITORY = Path(__file__).parents[1]
BACKBONE = "test_efficientnet"


def picture(label, seed, size=32, grey=False):
    """Stripes whose direction, width and colour show the class, under noise."""
    rng = np.random.default_rng([label, seed])
    y, x = np.mgrid[:size, :size]
    stripes = np.sin((x if label % 2 else y) * (0.4 + 0.35 * (label // 2)) + rng.uniform(0, 6))
    tint = np.random.default_rng(label).uniform(70, 190, 3)
    image = (tint + 45 * stripes[..., None] + rng.normal(0, 12, (size, size, 3))).clip(0, 255).astype(np.uint8)
    return image[..., 0] if grey else image


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def class_folders(root, classes=("a", "b", "c"), each=12, first=0, suffix=".png", size=32):
    for label, name in enumerate(classes):
        for number in range(first, first + each):
            save(root / name / f"{number}{suffix}", picture(label, number, size))
    return root


def loss_plugin(path, name, body="return outputs.z.square().mean()"):
    """A plugin file with one method, whose loss has this body."""
    path.write_text(
        f"""
import os, pathlib, torch
from cbirbench import Loss, Method, hookimpl
from cbirbench.nn import DeepEncoder

class Mine(Loss):
    name = {name!r}
    steps = 0

    def forward(self, outputs, batch):
        self.steps += 1
{textwrap.indent(textwrap.dedent(body).strip(), " " * 8)}

@hookimpl
def register():
    return [Method({name!r}, DeepEncoder, Mine, settings={{"batch_norm": False}})]
""",
        encoding="utf-8",
    )
    return path


def real_data(name):
    """A folder under CBIRBENCH_TEST_DATA. The test is skipped without it."""
    root = os.environ.get("CBIRBENCH_TEST_DATA")
    if not root or not (Path(root) / name).exists():
        pytest.skip(f"needs {name} in the folder that CBIRBENCH_TEST_DATA names")
    return Path(root) / name


def prepared(source, data_dir=None, group_from=None, size=32, **layout):
    from cbirbench import Layout
    from cbirbench.data.prepared import list_items, prepare
    from cbirbench.registry.plugins import Registry

    dataset = source
    if isinstance(source, str | Path):
        dataset = Registry(groups=["cbirbench.datasets"]).dataset(source, Layout(**layout))
    return prepare(dataset, list_items(dataset, data_dir), size, group_from)


def stored_codes(out):
    """Query and database codes by (method, variant, bits, repeat)."""
    from cbirbench.results.store import Store

    store, found = Store(Path(out)), {}
    for record in store.records():
        arrays, inputs = store.arrays(record.inputs.key), record.inputs
        if inputs.trial:
            continue
        name = inputs.method, record.description.variant, inputs.bits, inputs.repeat
        found[name] = (
            arrays.query_codes.values.tolist(),
            arrays.database_codes.values.tolist(),
            record.losses,
            record.gradient_norms,
        )
    return found


def board(site, dataset="digits"):
    """The folder of the board that was scored on test data."""
    return next(t.parent for t in site.glob(f"boards/{dataset}*/table.md") if "validation" not in t.read_text("utf-8"))


def without_images(items, identical=None):
    """These items as a prepared dataset. Those with the same number in `identical` are copies."""
    from cbirbench import Dataset, Listing
    from cbirbench.data.prepared import list_items, prepare

    class Listed(Dataset):
        def listing(self, data_dir):
            return Listing(items, has_images=False)

    return prepare(Listed(), list_items(Listed(), None), None, identical=identical)
