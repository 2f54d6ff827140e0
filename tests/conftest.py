import json
import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings

from support import BACKBONE, class_folders

if "PYTEST_XDIST_WORKER" in os.environ:  # each core has a worker already
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--speed", action="store_true", help="also run the benchmarks in tests/speed")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--speed"):
        items[:] = [item for item in items if item.path.parent.name != "speed"]


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["CBIRBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _own_imports(tmp_path, monkeypatch):
    """Tests write plugins of the same names, so each leaves no module or import path behind."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        attributes = getattr(module, "__dict__", {})
        if str(tmp_path) in f"{attributes.get('__file__')} {attributes.get('__path__')}":
            del sys.modules[name]


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CBIRBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """Random ones for BACKBONE, with batch norm statistics that suit images."""
    import timm
    import torch
    from safetensors.torch import save_file

    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = timm.create_model(BACKBONE, num_classes=0)
        for _ in range(40):
            model(torch.randn(16, 3, 32, 32) / 3 + torch.randn(16, 3, 1, 1))
    save_file(model.state_dict(), file := tmp_path_factory.mktemp("weights") / "random.safetensors")
    return file


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Three classes of 20 images. Tests must not change it."""
    return class_folders(tmp_path_factory.mktemp("data") / "images", each=20)


@pytest.fixture
def small(images, weights):
    """Options of `cbirbench.run` for a run of about a tenth of a second."""
    sizes = {"image_size": 32, "epochs": 2, "batch_size": 16, "threads": 1}
    return {"dataset": images, "backbone": BACKBONE, "weights": weights, "protocol": "frozen", "device": "cpu"} | sizes


@pytest.fixture
def flags(small):
    """The same for `bench run`. An option that is given again later wins."""
    return [text for name, value in small.items() for text in (f"--{name.replace('_', '-')}", str(value))]


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def bench(capsys):
    from cbirbench.cli import main

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Ended(ended.value.code or 0, *capsys.readouterr())

    return call
