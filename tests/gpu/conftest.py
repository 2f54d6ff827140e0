"""The checks that need a GPU. They use no network and no dataset from outside. See docs/devices.md.

CBIRBENCH_TEST_DEVICE names another device than cuda: mps, or cpu to rehearse them.
"""

import os

import pytest
import torch

from cbirbench.training.graphs import SWITCH
from support import BACKBONE


@pytest.fixture(scope="session", autouse=True)
def device():
    name = os.environ.get("CBIRBENCH_TEST_DEVICE", "cuda")
    if not getattr(torch, name).is_available():
        pytest.skip(f"needs {name}")
    return name


@pytest.fixture
def cuda(device):
    if device != "cuda":
        pytest.skip("needs cuda")


@pytest.fixture(autouse=True)
def _with_graphs(monkeypatch):
    monkeypatch.setenv(SWITCH, "1")


@pytest.fixture
def tiny(device, weights):
    """Options of `cbirbench.run` for a tiny backbone on the device."""
    return {"backbone": BACKBONE, "weights": weights, "device": device, "threads": 1}
