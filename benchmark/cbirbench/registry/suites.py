"""Finding a suite by name or path, and reading its file. docs/suites.md describes the file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any
from unicodedata import normalize

from msgspec import Meta

from cbirbench.api.config import OPTIONS, SAMPLE_OPTIONS, checked
from cbirbench.api.errors import InputError, unknown
from cbirbench.api.options import as_list, converted
from cbirbench.io.toml_files import read_toml
from cbirbench.registry.plugins import Registry

METRIC = "map-macro"
_TOP_KEYS = ("name", "version", "repeats", "sample", "fewest_queries", "datasets", "task")
_DATASET_OPTIONS = (*SAMPLE_OPTIONS, "columns", "class_level", "group_from", "copies")
_TASK_KEYS = ("kind", "dataset", "split", "test_site")
_ONLY_KIND = "all tasks"
_REPEATS, _FEWEST_QUERIES = 5, 20
_Count = Annotated[int, Meta(ge=1, le=1_000_000)]


@dataclass(frozen=True)
class SuiteDataset:
    """All its tasks share these options, and so one sample."""

    name: str
    path: str | None  # of the user's own folder or sheet
    options: Mapping[str, Any]


@dataclass(frozen=True)
class SuiteTask:
    kind: str
    dataset: SuiteDataset
    split: str
    test_site: str | None


@dataclass(frozen=True)
class SuiteFile:
    name: str
    version: int
    repeats: int
    fewest_queries: int  # a class with fewer in all the repeats of a task is left out of its score
    tasks: Sequence[SuiteTask]
    folder: Path = field(compare=False)


def find_suite(source: Any, registry: Registry) -> SuiteFile:
    """An installed suite by its name, or else a file. A file may not pass for an installed suite that it is not."""
    if not isinstance(source, str | Path):
        raise InputError(f"--suite takes one name or one file, not {source!r}.")
    installed = registry.names("suite")
    if source in installed:
        suite = read_suite(Path(registry.get("suite", str(source)).file))
        if suite.name != source:
            raise InputError(f"The suite '{source}' is called '{suite.name}' in its file. Make the two alike.")
        return suite
    path = Path(source).expanduser()
    if not path.suffix and path.name == source and not path.is_file():
        raise InputError(f"{unknown('suite', str(source), installed)} Or give a suite's FILE.toml.")
    suite = read_suite(path)
    if suite.name in installed and suite != find_suite(suite.name, registry):
        raise InputError(f"{path} differs from the installed suite '{suite.name}'. Give it a name of its own.")
    return suite


def read_suite(file: Path) -> SuiteFile:
    content = read_toml(file, "suite file")
    try:
        return _suite(_keys(content, _TOP_KEYS, "at the top", needed=("name", "version", "task")), file)
    except InputError as error:
        raise InputError(f"In {file}: {error}") from None


def _suite(top: dict[str, Any], file: Path) -> SuiteFile:
    if not isinstance(top["task"], list) or not top["task"]:
        raise InputError("Start each task with [[task]], in double brackets.")
    if not isinstance(described := top.get("datasets", {}), dict):
        raise InputError("Describe each dataset under [datasets.NAME].")
    tasks: list[SuiteTask] = []
    for number, entry in enumerate(top["task"], 1):
        table = _keys(entry, _TASK_KEYS, f"in task {number}", needed=("dataset", "split"))
        kind = _text("kind", table.get("kind", _ONLY_KIND))
        split, site = _text("split", table["split"]), checked("test_site", table.get("test_site"))
        for name in (_text("dataset", one) for one in as_list(table["dataset"]) or [""]):
            dataset = _dataset(name, described.get(name, {}), top.get("sample"))
            if any((task.dataset, task.split, task.test_site) == (dataset, split, site) for task in tasks):
                raise InputError(f"The '{split}' split of {name} is listed twice. Keep one.")
            tasks.append(SuiteTask(kind, dataset, split, site))
    _check_kinds([task.kind for task in tasks])
    if unused := sorted(described.keys() - {task.dataset.name for task in tasks}):
        raise InputError(f"No task uses [datasets.{unused[0]}]. Check its spelling, or remove it.")
    return SuiteFile(
        _text("name", top["name"]),
        converted("`version`", top["version"], _Count),
        converted("`repeats`", top.get("repeats", _REPEATS), OPTIONS["repeats"].type),
        converted("`fewest-queries`", top.get("fewest_queries", _FEWEST_QUERIES), _Count),
        tasks,
        file.absolute().parent,
    )


def _check_kinds(kinds: Sequence[str]) -> None:
    """Kinds weigh equally, so one that a slip has added would change every row's score."""
    if _ONLY_KIND in kinds and len(set(kinds)) > 1:
        raise InputError("Some tasks have a `kind` and some have none. Give one to every task, or to none.")
    spellings: dict[str, str] = {}
    for kind in kinds:
        letters = "".join(filter(str.isalnum, normalize("NFKC", kind).casefold()))
        if (other := spellings.setdefault(letters, kind)) != kind:
            raise InputError(
                f"The kinds '{other}' and '{kind}' differ only in case, spacing or punctuation. "
                "Spell them alike if they are the same, or else make them clearly different."
            )


def _dataset(name: str, entry: Any, sample: Any) -> SuiteDataset:
    table = {"sample": sample} | _keys(entry, ("path", *_DATASET_OPTIONS), f"in [datasets.{name}]")
    path = _text("path", table["path"]).replace("\\", "/") if "path" in table else None
    return SuiteDataset(name, path, {option: checked(option, table.get(option)) for option in _DATASET_OPTIONS})


def _keys(table: Any, allowed: Sequence[str], where: str, needed: Sequence[str] = ()) -> dict[str, Any]:
    """The table with its keys spelled as in Python."""
    if not isinstance(table, dict):
        raise InputError(f"There must be a table of keys and values {where}.")
    found = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(found) < len(table):
        raise InputError(f"One key is given twice {where}, in two spellings. Keep one.")
    for key in found:
        if key not in allowed:
            raise unknown(f"key {where},", key.replace("_", "-"), [name.replace("_", "-") for name in allowed])
    for key in needed:
        if key not in found:
            raise InputError(f"`{key}` is missing {where}.")
    return found


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"`{key}` takes text in quotes, not '{value}'.")
    return value.strip()
