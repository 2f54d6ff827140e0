"""Turning an experiment into run specs. Everything that can be checked is checked here, before any training."""

from dataclasses import dataclass

from cbirbench.api.errors import InputError, unknown
from cbirbench.api.method import Method
from cbirbench.api.task import Protocol, Task
from cbirbench.data.catalogue import Catalogue, list_items, prepare
from cbirbench.data.console import tell
from cbirbench.data.splits import Split, default_repeats, make_split, split_names
from cbirbench.registry.plugins import Registry
from cbirbench.registry.recipes import Recipe
from cbirbench.results.record import Description, Inputs
from cbirbench.runs.experiment import Experiment
from cbirbench.runs.spec import RunSpec
from cbirbench.runs.variants import recipes_for
from cbirbench.scoring.names import rankable
from cbirbench.training.devices import choose_device, choose_precision
from cbirbench.training.weights import Weights, find_weights


@dataclass(frozen=True)
class Setting:
    """What all the runs on one board share."""

    catalogue: Catalogue
    split_name: str
    scored_on: str
    splits: list[Split]  # one a repeat
    protocol: Protocol
    weights: Weights
    device: str
    precision: str
    cutoffs: list[int]

    def spec(self, recipe: Recipe, bits: int | None, repeat: int) -> RunSpec:
        catalogue, split = self.catalogue, self.splits[repeat]
        task = Task(
            bits or 0,
            classes=len(catalogue.classes_in(split.train)),
            train_size=len(split.train),
            feature_dim=self.weights.channels,
            multi_label=catalogue.multi_label,
            has_masks=any(catalogue.items[row].mask is not None for row in split.train),
        )
        inputs = Inputs(
            catalogue.fingerprint,
            self.split_name,
            split.digest,
            self.scored_on,
            repeat,
            self.protocol,
            recipe.method.name,
            recipe.parameters(task),
            bits,
            recipe.source,
            self.device,
            self.precision,
        )
        notes = [*catalogue.notes, *split.notes]
        description = Description(catalogue.title, recipe.variant, recipe.method.citation, recipe.remarks(task), notes)
        return RunSpec(inputs, description, recipe, task, catalogue, split, self.weights, self.cutoffs)


def plan(experiment: Experiment) -> list[RunSpec]:
    registry = Registry([*experiment.plugin, *(m for m in experiment.methods if isinstance(m, Method))])
    recipes = recipes_for(experiment, registry)
    if experiment.rank_by not in rankable(experiment.cutoffs):
        raise unknown("metric to rank by", experiment.rank_by, rankable(experiment.cutoffs))
    setting = _setting(experiment, registry)
    specs, declined = [], []
    for recipe in recipes:
        for bits in experiment.bits if recipe.method.encoder.uses_bits else [None]:
            row = [setting.spec(recipe, bits, repeat) for repeat in range(len(setting.splits))]
            if reason := next(filter(None, (recipe.declines(spec.task) for spec in row)), None):
                declined.append(f"{row[0].label} declines: {reason}.")
            else:
                specs += row
    if not specs:
        raise InputError(" ".join(["There is nothing to run.", *declined]))
    for message in declined:
        tell(message)
    return specs


def _setting(experiment: Experiment, registry: Registry) -> Setting:
    device = choose_device(experiment.device)
    precision = choose_precision(experiment.precision, device)
    dataset = registry.dataset(experiment.dataset)
    items = list_items(dataset, experiment.data_dir, experiment.group_from)
    weights = find_weights(experiment.backbone, experiment.weights)
    catalogue = prepare(dataset, items, experiment.image_size, experiment.group_from is not None)
    name = experiment.split or split_names(catalogue)[0]
    splits = [
        make_split(catalogue, name, repeat, validation=experiment.score_on == "validation")
        for repeat in range(experiment.repeats or default_repeats(catalogue, name))
    ]
    protocol = Protocol(
        experiment.protocol,
        weights.backbone,
        weights.hash,
        catalogue.image_size,
        "none" if experiment.protocol == "frozen" else experiment.augment or dataset.augment,
        experiment.epochs or dataset.epochs,
        experiment.batch_size,
    )
    tell(
        f"{catalogue.title}: {len(catalogue):,} images in {len(catalogue.classes):,} classes; "
        f"{len(splits[0].train):,} train, {len(splits[0].queries):,} are queries\n"
        f"--split {name} --repeats {len(splits)} --protocol {protocol.name} --image-size {protocol.image_size} "
        f"--augment {protocol.augment} --epochs {protocol.epochs} --device {device}"
    )
    cutoffs = list(experiment.cutoffs)
    return Setting(catalogue, name, experiment.score_on, splits, protocol, weights, device, precision, cutoffs)
