"""From `--codes` and `--label-free-codes` to methods that have nothing to train."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cbirbench.api.codes import BinaryCodes, PairedCodes, RealCodes
from cbirbench.api.component import Param
from cbirbench.api.config import CODE_OPTIONS, Config
from cbirbench.api.dataset import Listing
from cbirbench.api.encoder import Encoder
from cbirbench.api.errors import InputError
from cbirbench.api.method import Method
from cbirbench.data.array_names import ARRAY_NAME, exported_order
from cbirbench.data.folds import given_folds
from cbirbench.data.outside_codes import OutsideCodes, Reading, read_outside_codes
from cbirbench.io.digests import digest
from cbirbench.registry.index_codes import wants_real_queries
from cbirbench.registry.parameters import checked_value
from cbirbench.registry.plugins import Registry
from cbirbench.registry.recipes import Recipe, resolve
from cbirbench.reports.escaping import spreadsheet
from cbirbench.results.record import MADE_ELSEWHERE
from cbirbench.runner.spec import RunSpec
from cbirbench.training.weights import NoModel

if TYPE_CHECKING:
    from cbirbench.runner.planning import BoardPlan

_ONE_ARRAY = "one array serves every repeat, so the noise of training is not measured"
_UNCHECKED = "only scored here; backbone, training and tuning are unknown, and were not held to this board's budget"
_LABEL_FREE = "declared free of labels"


@dataclass(frozen=True)
class OutsideMethod:
    """One file's codes, with the recipe that ranks them."""

    option: str  # that it was given with
    recipe: Recipe
    codes: OutsideCodes

    def specs(self, board: "BoardPlan") -> list[RunSpec]:
        """They carry the board's budget, which only puts them on that board, and nothing of its backbone."""
        config, name = board.config, self.codes.reading.name
        given = config.split in ("given", "official") and config.scored_on == "test" and not given_folds(board.data)
        arrays, bare, specs = self.codes.for_splits(board.splits, given), self._without_backbone(board), []
        remarks = [_ONE_ARRAY] if len(arrays) > len(set(self.codes.digests.values())) == 1 else []
        index = {f"{name}.{key}": value for key, value in self.recipe.changes.items()}
        for repeat, codes in enumerate(arrays):
            spec = bare.spec(self.recipe, codes.width if isinstance(codes, BinaryCodes) else None, repeat)
            options = spec.description.options | {"methods": [], "set": index}
            options = {key: value for key, value in options.items() if key not in ("bits", "precision")}
            description = replace(spec.description, options=options, remarks=spec.description.remarks + remarks)
            sides = codes[spec.split.queries], codes[spec.split.database]
            if isinstance(codes, PairedCodes) and wants_real_queries(self.recipe.components["index"]):
                sides = RealCodes(codes.vectors[spec.split.queries]), codes.without_vectors()[spec.split.database]
            specs.append(replace(spec, inputs=replace(spec.inputs, method=name), description=description, codes=sides))
        return specs

    def _without_backbone(self, board: "BoardPlan") -> "BoardPlan":
        bare = board.on(NoModel.named())
        config = replace(bare.config, device="cpu", precision="float32", feature_precision="auto")
        return replace(bare, config=config, local=[*bare.local, self.option])


def sources_of(config: Config) -> dict[str, tuple[str, Any]]:
    """Each method's option, and its file or arrays, by its name."""
    found: dict[str, tuple[str, Any]] = {}
    for option in CODE_OPTIONS:
        for name, source in (pair for given in getattr(config, option) for pair in _named(given)):
            name = re.sub(r"[,:=/\\\s]+", "-", name)  # so that it can be typed in --set and in a list
            if name in found:
                raise InputError(f"Two sets of codes are called {name}. Each is named after its file, so rename one.")
            found[name] = option, source
    return found


def _named(given: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(given, str | Path):
        yield Path(given).stem, given
    elif isinstance(given, Mapping) and not any(ARRAY_NAME.fullmatch(str(key)) or key == "ids" for key in given):
        yield from ((str(name), source) for name, source in given.items())
    else:
        yield "codes", given


def without_outside_settings(config: Config) -> Config:
    """With only those values of `--set` that are for `--methods`."""
    names, trained = sources_of(config), {str(method).partition(":")[0] for method in config.methods}
    if both := [key for key in config.set if key.rpartition(".")[0] in trained & names.keys()]:
        raise InputError(f"--set {both[0]} could be for the method or for the codes of that name. Rename the file.")
    return replace(config, set={key: value for key, value in config.set.items() if key.rpartition(".")[0] not in names})


def outside_methods(config: Config, listing: Listing) -> list[OutsideMethod]:
    """Every array is read and checked here, before any image is decoded."""
    if not (sources := sources_of(config)):
        return []
    registry = Registry(config.plugin)  # one of their own, so that their names can clash with no method's
    ids = [listing.items[place].id for place in exported_order(listing)]
    listing = replace(listing, row_ids=ids, row_names=[ids, *listing.row_names, list(map(spreadsheet, ids))])
    methods = []
    for name, (option, source) in sources.items():
        changes = {key.rpartition(".")[2]: value for key, value in config.set.items() if key.rpartition(".")[0] == name}
        packed = checked_value(f"{name}.packed", Param(False), changes.pop("packed", False))
        label_free = option == "label_free_codes"
        remark = f"{_LABEL_FREE}; {_UNCHECKED}" if label_free else _UNCHECKED
        method = Method(f"{name} ({MADE_ELSEWHERE})", Encoder, remark=remark)  # type: ignore[type-abstract]
        registry.add(method, "a file of codes", None)
        recipe = resolve(registry, method.name, changes)
        index: Any = recipe.components["index"]
        kinds = ("paired",) if wants_real_queries(index) else index.takes  # real outputs give both sides
        codes = read_outside_codes(source, Reading(name, label_free, kinds, bool(packed)), listing)
        recipe = replace(recipe, source=digest([recipe.source, codes.digests, label_free]))
        methods.append(OutsideMethod(option, recipe, codes))
    return methods
