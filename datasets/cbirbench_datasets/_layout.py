"""Reading classes, parts and patients from the folders that images are in."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from posixpath import commonpath, dirname

from cbirbench import Grouping, InputError, Item, Listing
from cbirbench_datasets import _levels
from cbirbench_datasets._levels import Place, names_a_patient
from cbirbench_datasets._masks import holds_images, holds_masks, pair_masks
from cbirbench_datasets._names import check_one_spelling, part_named
from cbirbench_datasets._sheets_beside import sheets_in
from cbirbench_datasets._walking import image_files, unique_ids

_LAYOUT = "Put each class in a folder of its own, or list the images and their labels in a CSV manifest."


def read_class_folders(root: Path, labelled: bool = True, class_level: int | None = None) -> Listing:
    """If `labelled` is false, as for an index, the images may have one class or none."""
    skipped: Counter[str] = Counter()
    files = image_files(root, skipped)
    if not files:
        raise InputError(f"{root} holds no PNG, JPEG, TIFF, BMP, WebP or DICOM images. {_skip_note(skipped)}".strip())
    # Folders that only wrap everything, as archives make them, are not part of an id.
    wrappers = list(filter(None, commonpath(list(set(map(dirname, files)))).split("/")))
    if not labelled:
        wrappers = wrappers[: class_level - 1] if class_level else _above_the_class(root, wrappers, list(files))
    prefix = "".join(f"{name}/" for name in wrappers)
    files = {path.removeprefix(prefix): file for path, file in files.items()}
    masks, mask_folders = pair_masks(files, skipped)
    places = [Place.of(prefix + path, len(wrappers)) for path in masks]
    question = _find_classes(root, places, class_level, labelled)
    patients = _levels.patient_folders(places)

    items, groups = [], {}
    for path, id, place, patient in zip(masks, unique_ids(list(masks)), places, patients, strict=True):
        if labelled and not place.folders:
            skipped["images in no class folder"] += 1
            continue
        own = tuple(files[mask] for mask in masks[path])
        mask = own if len(own) > 1 else next(iter(own), None)
        items.append(Item(id, files[path], tuple(place.folders[:1]), mask, part=place.part, fold=place.fold))
        if patient:
            groups[id] = patient
    classes = {label for item in items for label in item.labels}
    if labelled and len(classes) < 2:
        found = f"only the class '{classes.pop()}'" if classes else "no class folders, or only one"
        advice = f"If a sheet has the labels, give --dataset {sheets[0]}" if (sheets := sheets_in(root)) else _LAYOUT
        raise InputError(f"{root} has {found}. {advice}")
    check_one_spelling(classes, "class folders", root)

    notices = [_skip_note(skipped)] if skipped else []
    if with_mask := sum(item.mask is not None for item in items):
        choice = f", from '{mask_folders[0]}' where they have several" if len(mask_folders) > 1 else ""
        notices.append(f"{with_mask:,} of {len(items):,} images have a mask{choice}.")
    return Listing(items, notices, [Grouping("folders", "the names of the folders", groups, doubt=question)])


def _find_classes(root: Path, places: Sequence[Place], class_level: int | None, labelled: bool) -> str:
    """Leave each image's class first among its folders. Returns the question to ask, if that was only a guess."""
    _levels.shorten_parts(places)
    if class_level:
        _levels.take_level(root, places, class_level)
    _levels.take_parts_and_folds(root, places)
    if class_level:
        return ""
    _levels.skip_batches(root, places, sheets_in(root), labelled)
    nested = [place for place in places if place.folders]
    if not labelled and nested and all(len(p.folders) == 1 and names_a_patient(p.folders[0]) for p in nested):
        for place in nested:  # patients' folders, with no classes at all
            place.above = place.folders.pop()
    return _levels.question_about_classes(root, places)


def _above_the_class(root: Path, wrappers: list[str], paths: Sequence[str]) -> list[str]:
    """Images to be indexed may all be of one class, whose folder then looks like a wrapper."""
    inside = {place.folders[0] for place in (Place.of(path, len(wrappers)) for path in paths) if place.folders}
    inside = {name for name in inside if not holds_masks(name)}
    possible = [
        depth
        for depth, name in enumerate(wrappers)
        if not (holds_images(name) or part_named(name) or names_a_patient(name))
    ]
    if all(map(names_a_patient, inside)):
        return wrappers[: possible[-1] if possible else 0]
    if possible and any(name[-1].isdigit() for name in inside):
        label = wrappers[possible[-1]]
        raise InputError(
            f"It is unclear which folders of {root} are the classes. Give --class-level {possible[-1] + 1} if all "
            f"images are of the class '{label}', or --class-level {len(wrappers) + 1} if '{min(inside)}' is a class."
        )
    return wrappers


def _skip_note(skipped: Counter[str]) -> str:
    return "Skipped " + "; ".join(f"{what}: {count:,}" for what, count in skipped.items()) + "." if skipped else ""
