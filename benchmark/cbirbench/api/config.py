"""The run's configuration. Each setting is declared here once.

The command line, experiment files, Python's keywords, validation, the keys of runs and boards, the command on a
board's page, and reruns all follow from these declarations.
"""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from cbirbench.api import limits
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.options import BOARD, ROW, RUN, WORK, Option, as_list, as_name, joined, listed, named_values, option

NO_AUGMENTATION = "none"
Average = Literal["none", "flip", "flip-turn"]
Readout = Literal["cls", "mean", "cls+mean", "output"]
Column = Literal["image", "label", "mask", "group", "split", "fold", "site"]
CODE_OPTIONS = ("codes", "label_free_codes")
# Each of these has a twin for the test dataset, with `test_` before its name.
READING_OPTIONS = ("data_dir", "group_from", "columns", "class_level")
TEST_OPTIONS = ("test_dataset", *(f"test_{name}" for name in READING_OPTIONS))
_FILES: dict[str, Any] = {"parse": as_list, "local": True}


@dataclass(frozen=True, kw_only=True)
class ProtocolSettings:
    """The settings that no method chooses for itself. One that is left at None takes the dataset's value.

    A new one needs a default under which runs are as they were before it, so that stored runs keep their keys.
    """

    image_size: Annotated[int, Meta(ge=16, le=2048)] | None = option(
        None, ROW, "Side of the input, in pixels. Default: the dataset's."
    )
    augment: Annotated[str, Meta(min_length=1)] | None = option(
        None, BOARD, "Augmentations from `bench list`, in order. Default: the dataset's.", "NAME,...", parse=joined
    )
    epochs: Annotated[int, Meta(ge=1, le=100_000)] | None = option(None, BOARD, "Default: the dataset's, usually 30.")
    batch_size: Annotated[int, Meta(ge=2, le=65_536)] = option(64, BOARD, "Images in each step of training.")
    warmup: Annotated[float, Meta(ge=0, le=1)] = option(
        0.0, BOARD, "The share of training over which the rate rises from 0.", "SHARE", in_title="warm-up {:g}"
    )
    depths: Annotated[int, Meta(ge=1, le=64)] = option(
        1, ROW, "Join the backbone's features from N depths.", in_title="{} depths"
    )
    average: Average = option(
        "none", ROW, "Average the backbone's features over these flips and turns.", in_title="averaged over {}"
    )
    readout: Readout | None = option(
        None, ROW, "The class token, the map's mean, both, or the output. Default: the model's.", in_title="{} readout"
    )


@dataclass(frozen=True, kw_only=True)
class Config(ProtocolSettings):
    """Each field is the option of `bench run` with the same name."""

    methods: list[Any] = option([], RUN, "Names from `bench list`, or all. A variant is NAME:PARAM=VALUE.", "NAME,...")
    bits: list[Annotated[int, Meta(ge=1, le=limits.MAX_BITS)]] = option([64], RUN, "Code lengths.", "N,...")
    set: dict[str, Any] = option(
        {}, RUN, "Change a parameter; several values make a sweep.", "METHOD.PARAM=VALUE", parse=named_values
    )
    codes: list[Any] = option(
        [], RUN, "Codes made elsewhere, for the splits of `bench splits`. May be repeated.", "FILE", **_FILES
    )
    label_free_codes: list[Any] = option(
        [], RUN, "The same, made without labels, so that one array may serve every split.", "FILE", **_FILES
    )
    plugin: list[Any] = option([], RUN, "Load a plugin file. May be repeated.", "FILE.py", **_FILES)

    suite: Any = option(None, BOARD, "Run a list of tasks, and rank over them all.", "NAME|FILE.toml", local=True)
    dataset: Any = option(None, BOARD, "Default: the small built-in one.", "NAME|FOLDER|FILE.csv", repeatable=True)
    data_dir: Path | None = option(None, WORK, "A copy of a named dataset, or where a sheet's images are.", "DIR")
    split: str | None = option(
        None,
        BOARD,
        "given, official, random, folds, held-out, unseen-classes, leave-one-group-out, or a dataset's own.",
    )
    group_from: str | None = option(
        None, BOARD, "Where patients or slides are read. Default: wherever evident.", "REGEX|dicom|names|folders|none"
    )
    columns: dict[Column, Annotated[str, Meta(min_length=1)]] = option(
        {}, BOARD, "Which columns of a sheet hold the image, label, mask, group, split, fold or site.", "ROLE=NAME,..."
    )
    class_level: Annotated[int, Meta(ge=1, le=64)] | None = option(
        None, BOARD, "Which folder of a path is the class, from 1. Default: the evident one."
    )
    copies: Literal["near", "exact"] = option("near", BOARD, "Which copies stay on one side of a split.")
    sample: Annotated[int, Meta(ge=2, le=limits.MAX_IMAGES)] | None = option(
        None, BOARD, "Use a frozen sample of at most N images, in whole groups."
    )
    omit_classes: list[Any] = option([], BOARD, "Leave out the images of these classes.", "NAME,...", parse=as_list)
    one_label: bool | None = option(None, BOARD, "Leave out the images that have several labels.")
    test_site: str | None = option(None, BOARD, "Take the queries from this hospital or clinic alone.", parse=as_name)
    test_dataset: Any = option(None, BOARD, "Take the queries from this other dataset.", "NAME|FOLDER|FILE.csv")
    test_data_dir: Path | None = option(None, WORK, "--data-dir for the test dataset.", "DIR")
    test_group_from: str | None = option(None, BOARD, "--group-from for the test dataset, if it differs.", "REGEX|...")
    test_columns: dict[Column, Annotated[str, Meta(min_length=1)]] = option(
        {}, BOARD, "--columns for the test dataset, if they differ.", "ROLE=NAME,..."
    )
    test_class_level: Annotated[int, Meta(ge=1, le=64)] | None = option(
        None, BOARD, "--class-level for the test dataset, if it differs."
    )
    repeats: Annotated[int, Meta(ge=1, le=1000)] | None = option(None, BOARD, "Default: 1, or every fold.")
    score_on: Literal["test", "validation"] | None = option(None, BOARD, "Default: test, or validation in a sweep.")
    tune: Annotated[int, Meta(ge=1, le=10_000)] | None = option(None, BOARD, "Give every method N validation trials.")
    cutoffs: list[Annotated[int, Meta(ge=1, le=2**31 - 1)]] = option(
        [1, 5, 10, 50, 100], BOARD, "Ranks for Precision@r, recall and MAP@k.", "R,..."
    )

    protocol: Literal["finetune", "frozen"] = option("finetune", BOARD, "Train the backbone, or run it once.")
    backbone: Any = option(
        "mobilenetv2_100.ra_in1k", ROW, "A name or a repository; see `bench list`.", "NAME,...", repeatable=True
    )
    weights: Path | None = option(None, ROW, "The backbone's weights: .safetensors, .pth or .bin.", "FILE", local=True)
    embeddings: list[Any] = option(
        [], ROW, "Vectors made elsewhere, as a backbone. May be repeated.", "FILE", parse=as_list, local=True
    )
    precision: Literal["auto", "float32", "bf16"] = option("auto", RUN, "auto is bf16 on a CPU that has it.")
    feature_precision: Literal["auto", "float32", "bf16"] = option(
        "auto", RUN, "For the frozen backbone. auto is --precision on a CPU, and float32 on a GPU."
    )

    device: Literal["auto", "cpu", "cuda", "mps"] = option("auto", RUN, "auto is CUDA, or else the CPU.", shared=True)
    rank_by: str = option("map", RUN, "The metric to rank and to tune by.", "METRIC", shared=True)
    jobs: Annotated[int, Meta(ge=1, le=1024)] | None = option(
        None, WORK, "Runs at once. Default: one a CUDA card, or one a core in a long frozen grid.", shared=True
    )
    threads: Annotated[int, Meta(ge=1, le=1024)] | None = option(
        None, WORK, "Threads for each run. Default: cores / jobs.", shared=True
    )
    executor: Literal["local", "ray"] = option(
        "local", WORK, "ray joins RAY_ADDRESS, or starts a cluster.", shared=True
    )
    shard: str = option("1/1", WORK, "Do only part I, from 1, of N parts of the grid.", "I/N", shared=True)
    retime: bool = option(False, WORK, "Time again, alone, the runs that shared a device.", shared=True)
    out: Path = option(Path("results"), WORK, "Where results are kept.", "DIR", shared=True)

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From values as they are typed, read from a file or passed from Python. None keeps a default."""
        for name in given:
            if name not in OPTIONS:
                raise unknown("option", name, OPTIONS)
        return cls(**{name: checked(name, value) for name, value in given.items()})

    def __post_init__(self) -> None:
        for name, value in self.set.items():
            if "." not in name:
                raise InputError(f"--set takes METHOD.PARAM=VALUE, not '{name}={value}'. `bench list` shows them.")
        if self.tune and (self.sweeps or self.score_on == "validation"):
            raise InputError("--tune chooses parameters itself and scores the test part; it cannot go with a sweep.")
        if self.test_dataset is None and (unused := [name for name in TEST_OPTIONS if getattr(self, name)]):
            raise InputError(f"{OPTIONS[unused[0]].flag} is for --test-dataset, which is not given.")
        if self.test_dataset is not None and self.test_site is not None:
            raise InputError("--test-dataset and --test-site both choose the queries. Give one of them.")
        number, _, count = self.shard.partition("/")
        if not (number.isdecimal() and count.isdecimal() and 1 <= int(number) <= int(count)):
            raise InputError(f"--shard takes I/N with I from 1 to N, such as 2/8, not '{self.shard}'.")
        if self.retime and (self.executor != "local" or (self.jobs or 1) > 1):
            raise InputError("--retime times runs alone, on this machine. Leave out --jobs and --executor.")
        if self.protocol == "frozen" and self.augment not in (None, NO_AUGMENTATION):
            raise InputError("The frozen protocol has no augmentation. Use --average for flips and turns, or finetune.")

    @property
    def needs_a_model(self) -> bool:
        """It does unless it has embeddings, or only codes that were made elsewhere."""
        only_codes = (self.codes or self.label_free_codes) and not self.methods
        return not (self.embeddings or only_codes)

    @property
    def sweeps(self) -> bool:
        return any(len(listed(value)) > 1 for value in self.set.values())

    @property
    def scored_on(self) -> str:
        return self.score_on or ("validation" if self.sweeps else "test")

    @property
    def share(self) -> slice:
        """The runs that this shard takes."""
        number, count = map(int, self.shard.split("/"))
        return slice(number - 1, None, count)


@dataclass(frozen=True, kw_only=True)
class Protocol(ProtocolSettings):
    """A board's budget and a row's backbone: the settings above, with the dataset's values filled in."""

    name: str
    backbone: str
    weights: str  # their hash
    image_size: int = field()
    augment: str = field()
    epochs: int = field()
    batch_size: int = field()
    readout: Readout = "mean"
    learning_rate: float
    backbone_rate: float | None = None  # under finetune, if the backbone needs another rate than the head
    augment_source: str = ""  # a hash of the augmentations' code, unless the core's version stands for it

    @property
    def frozen(self) -> bool:
        return self.name == "frozen"

    @property
    def settings(self) -> dict[str, Any]:
        """The values of the options that it was made from."""
        return {setting.name: getattr(self, setting.name) for setting in fields(ProtocolSettings)}

    @property
    def stated(self) -> dict[str, Any]:
        """The fields that are not at their defaults, so that adding a field changes no stored key."""
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}

    @property
    def of_row(self) -> dict[str, Any]:
        """The stated fields in which the rows of one board may differ: the backbone, and how it is read."""
        names = {name for name, option in OPTIONS.items() if option.decides == ROW} | {"backbone_rate"}
        return {name: value for name, value in self.stated.items() if name in names}

    @property
    def budget(self) -> dict[str, Any]:
        """The other stated fields, which all the rows of a board share."""
        of_row = self.of_row
        return {name: value for name, value in self.stated.items() if name not in of_row}

    def phrases(self, decides: str) -> list[str]:
        """What a table says of the board's or the row's settings that are not at their defaults."""
        stated = [OPTIONS[name] for name in self.settings if name in self.stated]
        titled = [option for option in stated if option.in_title and option.decides == decides]
        return [option.in_title.format(getattr(self, option.name)) for option in titled]


OPTIONS = Option.all_of(Config)
# Those that keep only part of a dataset.
SAMPLE_OPTIONS = ("sample", "omit_classes", "one_label")
# Those that decide which images there are, and how they are split.
DATA_OPTIONS = (
    *("dataset", "data_dir", "columns", "class_level", "plugin", "embeddings", "image_size"),
    *("split", "test_site", "repeats", "score_on", "group_from", "copies"),
    *SAMPLE_OPTIONS,
    *TEST_OPTIONS,
)
# Those that decide the images' features.
FEATURE_OPTIONS = (
    *("dataset", "data_dir", "columns", "class_level", "plugin", "group_from"),
    *("backbone", "weights", "readout", "image_size", "depths", "average", "feature_precision", "device"),
    *SAMPLE_OPTIONS,
    *TEST_OPTIONS,
)


def checked(name: str, value: Any) -> Any:
    """One option's value in its declared type, or its default if the value is None."""
    return OPTIONS[name].checked(value)
