"""Saving a backbone's features, in the form that `--embeddings` reads."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch

from cbirbench.api.errors import InputError
from cbirbench.data.array_names import exported_order
from cbirbench.io.console import log, results_only
from cbirbench.io.files import replacing
from cbirbench.io.npz import write_blocks
from cbirbench.registry.plugins import Registry
from cbirbench.results.privacy import refuse_if_published
from cbirbench.runner.experiment_files import experiments_from
from cbirbench.runner.listing import read_listing
from cbirbench.runner.planning import data_and_backbones
from cbirbench.scoring.threads import cores
from cbirbench.training.devices import choose, hardware
from cbirbench.training.extraction import feature_precision
from cbirbench.training.images import subset
from cbirbench.training.stopwatch import Stopwatch


def save_features(options: Mapping[str, Any], file: Path) -> None:
    """They are those of a frozen run with the same options. Rows are in the order of the sheet, or else of the ids."""
    refuse_if_published(file, "A file of features", "--out")
    if file.suffix != ".npz" or file.exists():
        raise InputError(f"--out {file} must end in .npz, and must not exist yet.")
    config, *others = experiments_from({**options, "protocol": "frozen"})
    if others:
        raise InputError("Save the features of one --dataset and one --backbone at a time.")
    name, precision = choose(config.device, config.precision)
    settled: dict[str, Any] = {"device": name, "precision": precision}
    config, device = replace(config, **settled), torch.device(name)
    with results_only():
        registry = Registry(config.plugin)
        dataset, listing = read_listing(config, registry)
        data, (weights,) = data_and_backbones(config, registry, dataset, listing)
        rows, clock = np.asarray(exported_order(listing)), Stopwatch(device, hardware(device, cores()), False)
        features = subset(data, rows, weights, clock, feature_precision(config, False)).features()
    with replacing(file) as draft, ZipFile(draft, "w") as archive:
        with archive.open("features.npy", "w", force_zip64=True) as member:
            write_blocks(member, features.shape, features.blocks())
        with archive.open("ids.npy", "w", force_zip64=True) as member:
            np.save(member, [data.items[row].id for row in rows.tolist()], allow_pickle=False)
    log(f"The features are in {file}. It names the images, so keep it as private as they are.")
