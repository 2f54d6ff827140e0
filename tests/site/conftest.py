import shutil
from dataclasses import replace

import pytest

import cbirbench
from cbirbench import Listing
from cbirbench.site.publish import publish
from cbirbench_datasets.folder import Folder
from support import BACKBONE, class_folders, loss_plugin

NAMES = ["<script>", "=1+1", "a|b", "50%_&"]
PULL = "return (outputs.z - batch.targets[:, torch.arange(outputs.z.shape[1]) % batch.classes] + 0.5).square().mean()"


@pytest.fixture(scope="session")
def study(tmp_path_factory, weights):
    """Results on digits, and on a private folder with awkward names, and the site made of them."""
    root = tmp_path_factory.mktemp("secret-place")
    quick = {
        "backbone": BACKBONE,
        "weights": weights,
        "protocol": "frozen",
        "image_size": 32,
        "epochs": 2,
        "threads": 1,
    }
    cbirbench.run(
        ["dsh", "dsh:alpha=0.5", "lsh", "pretrained", "classifier"], [8, 16], repeats=2, **quick, out=root / "a"
    )
    cbirbench.run(["dsh"], [16], set="dsh.alpha=0.001,0.01,0.1", **quick, out=root / "a")
    data = class_folders(root / "secret-study", "abcd", each=10)

    class Private(Folder):
        def __init__(self):
            super().__init__(data)

        def read(self, data_dir):
            items = super().read(data_dir).items
            return Listing(
                [replace(i, labels=(NAMES["abcd".index(i.id[0])],), group=f"secret {i.id[2]}") for i in items]
            )

    plugins = [loss_plugin(root / f"plugin{number}.py", name, PULL) for number, name in enumerate(NAMES)]
    cbirbench.run(NAMES, [8], dataset=Private, plugin=plugins, **quick, out=root / "b")
    (root / "papers.csv").write_text("dataset;method;bits;MAP;source\nDigits;Famous;16;99,9%;A paper\n")
    assert publish([root / "a", root / "b"], root / "site", reported=root / "papers.csv") == []
    return root


@pytest.fixture
def site(study, tmp_path):
    return shutil.copytree(study / "site", tmp_path / "site")
