"""Turning a configuration into runs. Everything that can be checked is checked here, before any training."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Any

from cbirbench.api.config import NO_AUGMENTATION, OPTIONS, Config, Protocol, ProtocolSettings, checked
from cbirbench.api.dataset import Dataset, Listing
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.limits import MAX_RUNS
from cbirbench.api.options import ROW, WORK
from cbirbench.api.task import Task
from cbirbench.data.groups import pattern_in
from cbirbench.data.leaks import described
from cbirbench.data.prepared import PreparedDataset
from cbirbench.data.split import Split
from cbirbench.data.splits import default_repeats, is_by_image, make_split, split_names, validation_split
from cbirbench.data.two_datasets import TwoListings
from cbirbench.io.console import listed_briefly, log
from cbirbench.registry.augmentations import Augmentations, source_of
from cbirbench.registry.backbones import find_weights, is_from_a_file
from cbirbench.registry.parameters import shown
from cbirbench.registry.plugins import Registry
from cbirbench.registry.recipes import Recipe
from cbirbench.results.record import Description, Inputs
from cbirbench.runner.embeddings import backbones_of, prepare_with
from cbirbench.runner.listing import prepare_for, read_listing
from cbirbench.runner.outside import OutsideMethod, outside_methods, without_outside_settings
from cbirbench.runner.rank_metric import check_rank_metric
from cbirbench.runner.spec import RunSpec
from cbirbench.runner.variants import recipes_for
from cbirbench.scoring.names import rankable
from cbirbench.training.devices import choose
from cbirbench.training.extraction import feature_precision
from cbirbench.training.weights import NoModel, Weights

_MOST_CLASSES_NAMED = 30
_OF_BACKBONE = [name for name, option in OPTIONS.items() if option.decides == ROW]

Chooser = Callable[[str, str], tuple[str, str]]
"""From the device and precision that are wanted to those that will be used."""


@dataclass(frozen=True)
class BoardPlan:
    """What all the runs on one board share."""

    config: Config  # with the split, the device and all else that it left open filled in
    local: list[str]  # the options whose values are the user's own
    data: PreparedDataset
    splits: list[Split]  # one for each repeat
    protocol: Protocol
    weights: Weights
    outside: list[OutsideMethod]
    augmentations: Augmentations
    validation: "BoardPlan | None" = None  # where the trials of a tuning run
    others: Sequence[Weights] = ()  # further embeddings, which share all the rest

    def on(self, weights: Weights) -> "BoardPlan":
        """The same splits and budget for a backbone that has no model, such as one of the `others`."""
        protocol = Protocol(**self.protocol.budget, backbone=weights.backbone, weights=weights.hash, image_size=0)
        local = [*(name for name in self.local if name not in _OF_BACKBONE), *weights.local]
        validation = self.validation and self.validation.on(weights)
        return replace(self, local=local, protocol=protocol, weights=weights, validation=validation, others=())

    def spec(self, recipe: Recipe, bits: int | None, repeat: int) -> RunSpec:
        config, data, split = self.config, self.data, self.splits[repeat]
        task = Task(
            bits or 0,
            classes=1 if split.leaves_group_out else len(data.classes_in(split.train)),
            train_size=len(split.fitted_on),
            feature_dim=self.weights.channels,
            multi_label=data.multi_label and not split.leaves_group_out,
            has_masks=bool(data.has_mask[split.train].any()) and self.weights.has_model,
            has_images=self.weights.has_model,
            has_map=self.weights.has_map,
            learning_rate=self.protocol.learning_rate,
            has_labels=not split.leaves_group_out,
            protocol=self.protocol.name,
        )
        is_trial = bool(config.tune) and self.validation is None
        inputs = Inputs(
            data.fingerprint,
            str(config.split),
            split.digest,
            "validation" if is_trial else config.scored_on,
            repeat,
            self.protocol,
            recipe.method.name,
            recipe.parameters(task),
            bits,
            self.weights.with_source(recipe.source),
            config.device,
            config.precision,
            swept=recipe.swept,
            trial=is_trial,
            tuning=0 if is_trial else config.tune or 0,
            feature_precision=feature_precision(config, bool(recipe.method.encoder.stages)),
            test_site=data.external.site_digest if data.external else "",
            split_version=split.version,
        )
        augmentations = self.augmentations | recipe.augmentations
        needs_a_file = recipe.needs_a_file or is_from_a_file(self.weights) or augmentations.needs_a_file
        local = [*self.local, "plugin"] if needs_a_file else self.local
        description = Description(
            data.title,
            recipe.variant,
            recipe.method.citation,
            recipe.remarks(task),
            [*data.notes, *split.notes],
            recipe.origin,
            data.channels,
            data.groups is not None and data.group_unit != "image",
            split.unit,
            self._options(recipe, bits),
            local,
            test_site=config.test_site or "",
        )
        return RunSpec(inputs, description, recipe, task, data, split, self.weights, config.cutoffs, augmentations)

    def _options(self, recipe: Recipe, bits: int | None) -> dict[str, Any]:
        """Those that make this one row again, on any machine."""
        config = self.config
        # A value that equals the default matters too if it keeps a parameter from being tuned.
        named = sorted(recipe.fixed if config.tune else recipe.changes)
        method = ":".join([recipe.method.name, *(f"{name}={shown(recipe.settings[name])}" for name in named)])
        values = vars(config) | dict.fromkeys([*self.local, "set", "repeats", "device", "feature_precision"])
        values |= {"methods": [method], "bits": [bits] if bits else None}
        if not self.weights.has_model:
            values |= dict.fromkeys(_OF_BACKBONE)
        if not config.tune:
            del values["rank_by"]
        recorded = [name for name, option in OPTIONS.items() if option.decides != WORK and not option.local]
        return {name: values[name] for name in recorded if values.get(name) not in (None, {}, [])}


class NothingToRun(InputError):
    def __init__(self, reasons: Sequence[str], declined: list[tuple[BoardPlan, RunSpec]]) -> None:
        super().__init__(" ".join(["There is nothing to run.", *reasons]))
        self.declined = declined  # the runs of one of the rows


def checked_rows(config: Config, registry: Registry) -> list[tuple[Recipe, int | None]]:
    """Each method with each of its bit lengths. This checks all that needs no data."""
    if not (config.methods or config.codes or config.label_free_codes):
        raise InputError("Name at least one method with --methods, or give --codes. `bench list` shows methods.")
    recipes = recipes_for(without_outside_settings(config), registry)
    Augmentations.named_in(registry, config.augment or "")
    if config.rank_by not in rankable(config.cutoffs):
        raise unknown("metric to rank by", config.rank_by, rankable(config.cutoffs))
    rows = [(r, bits) for r in recipes for bits in (config.bits if r.method.encoder.uses_bits else [None])]
    if (
        count := len(rows) * (config.repeats or 1) * (len(config.embeddings) or 1) * (1 + (config.tune or 0))
    ) > MAX_RUNS:
        raise InputError(f"That is {count:,} runs, which is past the limit of {MAX_RUNS:,}.")
    return rows


def plan(
    config: Config,
    chooser: Chooser = choose,
    splits: Mapping[int, Split] | None = None,
    listed: tuple[Dataset, Listing] | None = None,
) -> list[tuple[BoardPlan, RunSpec]]:
    """Each run, with its default parameters if it is still to be tuned.

    `splits` replace those of some repeats. `listed` is what `read_listing` gives, if the caller already has it.
    """
    registry = Registry(config.plugin)
    rows = checked_rows(config, registry)
    first = plan_board(config, registry, chooser, splits, listed)
    check_rank_metric(config.rank_by, first.data, first.splits)
    repeats, planned, declined = range(len(first.splits)), [], []
    for board, (recipe, bits) in product([first, *map(first.on, first.others)], rows):
        specs = [board.spec(recipe, bits, repeat) for repeat in repeats]
        trials = [board.validation.spec(recipe, bits, repeat) for repeat in repeats] if board.validation else []
        tasks = dict.fromkeys(spec.task for spec in specs + trials)
        if reason := next(filter(None, map(recipe.declines, tasks)), None):
            where = "" if board.weights.has_model else f" on {board.weights.backbone}"
            declined.append(f"{specs[0].label} declines{where}: {reason}.")
        else:
            planned += [(board, spec) for spec in specs]
    planned += [(first, spec) for method in first.outside for spec in method.specs(first)]
    if not planned:
        raise NothingToRun(declined, [(board, spec) for spec in specs])
    for message in declined:
        log(message)
    return planned


def plan_board(
    given: Config,
    registry: Registry,
    chooser: Chooser = choose,
    fixed_splits: Mapping[int, Split] | None = None,
    listed: tuple[Dataset, Listing] | None = None,
) -> BoardPlan:
    device, precision = chooser(given.device, given.precision)
    dataset, listing = listed or read_listing(given, registry, needs_images=given.needs_a_model)
    outside = outside_methods(given, listing)
    augment = NO_AUGMENTATION if given.protocol == "frozen" else checked("augment", given.augment or dataset.augment)
    augmentations = Augmentations.named_in(registry, augment)
    data, (weights, *others) = data_and_backbones(given, registry, dataset, listing)
    name = given.split or split_names(data)[0]
    splits = [
        described(data, fixed_splits[repeat])
        if fixed_splits and repeat in fixed_splits
        else make_split(data, name, repeat, validation=given.scored_on == "validation")
        for repeat in range(given.repeats or default_repeats(data, name))
    ]
    protocol = _protocol(given, dataset, data, weights)
    protocol = replace(protocol, augment=augmentations.spelling(augment), augment_source=source_of(registry, augment))
    settled: dict[str, Any] = {"dataset": dataset.title, "split": name, "repeats": len(splits), **protocol.settings}
    settled |= {"backbone": weights.backbone, "device": device, "precision": precision}
    if given.scored_on == "validation":
        settled["score_on"] = "validation"
    own_weights = given.weights or weights.architecture.is_own
    is_local = {"dataset": dataset.private, "weights": own_weights, "group_from": pattern_in(given.group_from)}
    is_local["test_site"] = dataset.private and given.test_site is not None
    if isinstance(listing, TwoListings):
        settled["test_dataset"] = listing.test_dataset.title
        is_local |= {"test_dataset": listing.test_dataset.private, "test_group_from": pattern_in(given.test_group_from)}
    local = [*(option for option in is_local if is_local[option]), *weights.local]
    config = replace(given, **settled)
    board = BoardPlan(config, local, data, splits, protocol, weights, outside, augmentations, others=others)
    _announce(board)
    if given.split is None and not data.external and is_by_image(data, "random"):
        log(f"Its published protocol puts each {data.group_unit} on both sides. For that, give --split random.")
    return _with_validation(board) if given.tune else board


def data_and_backbones(
    given: Config, registry: Registry, dataset: Dataset, listing: Listing
) -> tuple[PreparedDataset, Sequence[Weights]]:
    """There is one backbone, unless several files of embeddings are given."""
    if given.embeddings:
        data, matrices = prepare_with(given, dataset, listing)
        return data, backbones_of(given, matrices)
    if not given.needs_a_model:
        return prepare_for(given, dataset, listing, 0), [NoModel.named()]
    weights = find_weights(given.backbone, given.weights, given.depths, given.average, given.readout, registry)
    return prepare_for(given, dataset, listing, given.image_size or weights.image_size), [weights]


def _protocol(config: Config, dataset: Dataset, data: PreparedDataset, weights: Weights) -> Protocol:
    settings: dict[str, Any] = {}
    for setting in fields(ProtocolSettings):
        value = getattr(config, setting.name)
        settings[setting.name] = getattr(dataset, setting.name, None) if value is None else value
    settings |= {"image_size": data.image_size, "readout": weights.readout}
    if config.protocol != "frozen":
        settings["backbone_rate"] = weights.rate
    return Protocol(
        name=config.protocol,
        backbone=weights.backbone,
        weights=weights.hash,
        learning_rate=float(dataset.learning_rate),
        **settings,
    )


def _with_validation(board: BoardPlan) -> BoardPlan:
    """The board's own splits also get the notes of those on which its parameters are chosen."""
    tests, validations = [], []
    for repeat, test in enumerate(board.splits):
        validation = validation_split(board.data, test, str(board.config.split), repeat)
        tests.append(test.noted(*(f"In tuning: {note}" for note in validation.notes if note not in test.notes)))
        validations.append(validation)
    return replace(board, splits=tests, validation=replace(board, splits=validations))


def _announce(board: BoardPlan) -> None:
    """Say what was read and what will be done, so that a misreading shows before any training."""
    config, data, split = board.config, board.data, board.splits[0]
    classes = listed_briefly(data.classes, _MOST_CLASSES_NAMED)
    settings = [name for name in board.protocol.settings if name in board.protocol.stated]
    shown_options = ("split", "test_site", "repeats", "protocol", *settings)
    options = [f"{OPTIONS[name].flag} {getattr(config, name)}" for name in shown_options if getattr(config, name)]
    trained = "no image trains" if split.leaves_group_out else f"{len(split.train):,} train"
    log(
        f"{data.title}: {len(data):,} images in {len(data.classes):,} classes ({classes})\n"
        f"Split by {split.unit}: {trained}, {len(split.queries):,} are {config.scored_on} queries\n"
        f"{' '.join(options)} --device {config.device}"
    )
