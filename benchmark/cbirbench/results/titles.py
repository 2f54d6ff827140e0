"""`--title`: the public names of a publisher's own datasets."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cbirbench.api.errors import InputError
from cbirbench.results.published import PublishedFolder, Settings
from cbirbench.results.record import Record
from cbirbench.results.store import Store

_STARTS_AS_A_PATH = re.compile(r"(^|\s)([/\\]\S|~\w*[/\\]|\.\.?[/\\]|[A-Za-z]:[/\\])")


def name_datasets(
    settings: Settings, records: Sequence[Record], titles: Sequence[str], results: Sequence[Path]
) -> None:
    """Each title is NAME or FOLDER=NAME. FOLDER is a dataset's folder or sheet, or the title that it has so far."""
    own: dict[str, set[str]] = defaultdict(set)  # fingerprints, by every name that they go by
    for record in (record for record in records if record.description.own_data):
        fingerprint, name = record.inputs.fingerprint, record.description.dataset
        for known_as in (name, settings.titles.get(fingerprint, name)):
            own[known_as].add(fingerprint)
    for text in titles:
        fingerprints, title = _read(text, own, results)
        if not title or _is_path(title, own):
            raise InputError(f"--title '{text}' has no name that is fit to be public. Write a name, and not a path.")
        settings.titles |= dict.fromkeys(fingerprints, title)


def _read(text: str, own: dict[str, set[str]], results: Sequence[Path]) -> tuple[set[str], str]:
    everything = set().union(*own.values())
    if "=" not in text and len(everything) == 1:
        return everything, text.strip()
    for sign in re.finditer("=", text):  # the path and the name may each hold one
        if found := _datasets_at(text[: sign.start()].strip(), own, results):
            return found, text[sign.end() :].strip()
    raise InputError(
        f"--title '{text}' does not say which dataset it is for. Write it as FOLDER=NAME, where FOLDER is one of "
        f"your own datasets: {', '.join(own) or '(none)'}."
    )


def _datasets_at(given: str, own: dict[str, set[str]], results: Sequence[Path]) -> set[str]:
    """A dataset's name is `folder/` or `folder/sheet.csv`, so it fits a path that ends as it does."""
    if not given:
        return set()
    place = Path(given).expanduser().resolve()
    names = {name for name in own if _same_ending(name, Path(given)) or _same_ending(name, place)}
    found = set().union(*(own[name] for name in names))
    if len(found) <= 1:
        return found
    folder = place.parent if place.is_file() else place
    if here := {fingerprint for fingerprint in found if _has_images_in(folder, fingerprint, results)}:
        return here
    raise InputError(f"--title: {len(found)} of your datasets are called {given}. Give the full path of one.")


def _same_ending(name: str, path: Path) -> bool:
    pairs = list(zip(reversed(Path(name).parts), reversed(path.parts), strict=False))
    return bool(pairs) and all(ours == theirs for ours, theirs in pairs)


def _has_images_in(folder: Path, fingerprint: str, results: Sequence[Path]) -> bool:
    stores = [Store(root) for root in results if not PublishedFolder(root).exists]
    paths = [store.image_paths(fingerprint) for store in stores if store.has_dataset(fingerprint)]
    return any(Path(first).is_relative_to(folder) for first, *_ in paths)


def _is_path(title: str, own: dict[str, set[str]]) -> bool:
    """A name such as CT/MRI is none."""
    if _STARTS_AS_A_PATH.search(title) or title.endswith(("/", "\\")):
        return True
    folders = {name for name in own if name.endswith("/")}
    return len(Path(title).parts) > 1 and (Path(title).exists() or f"{Path(title).name}/" in folders)
