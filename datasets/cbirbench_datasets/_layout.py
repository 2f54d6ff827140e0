"""Reading classes and parts from the folders that images are in."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from posixpath import commonpath, dirname

from cbirbench import InputError, Item, Listing
from cbirbench_datasets._masks import folders_of, pair_masks
from cbirbench_datasets._names import check_one_spelling, part_named
from cbirbench_datasets._walking import image_files, unique_ids

_LAYOUT = "Put each class in a folder of its own, or list the images and their labels in a CSV manifest."


def read_class_folders(root: Path, labelled: bool = True) -> Listing:
    """Unless it must be `labelled`, one class or none will do."""
    skipped: Counter[str] = Counter()
    files = image_files(root, skipped)
    if not files:
        raise InputError(f"{root} holds no PNG, JPEG, TIFF, BMP, WebP or DICOM images. {_counted(skipped)}".strip())
    # Folders that only wrap everything, as archives make them, are no part of an id.
    wrapping = len(f"{commonpath(list(set(map(dirname, files))))}/".lstrip("/"))
    if not labelled and not any("/" in path[wrapping:] for path in files):
        wrapping = 0  # the one folder is the class
    files = {path[wrapping:]: file for path, file in files.items()}
    masks, mask_folders = pair_masks(files, skipped)
    folders = {path: folders_of(path) for path in masks}
    part_depth = _part_depth(root, [names for names in folders.values() if names])

    items, nested = [], 0
    for path, id in zip(masks, unique_ids(list(masks)), strict=True):
        names, mask = folders[path], masks[path]
        part = part_named(names.pop(part_depth)) if part_depth is not None and len(names) > part_depth else None
        if names or not labelled:
            items.append(Item(id, files[path], tuple(names[:1]), files[mask] if mask else None, part=part))
            nested += len(names) > 1
        else:
            skipped["images in no class folder"] += 1
    classes = {label for item in items for label in item.labels}
    if labelled and len(classes) < 2:
        found = f"only the class '{classes.pop()}'" if classes else "no class folders, or only one"
        raise InputError(f"{root} has {found}. {_LAYOUT}")
    check_one_spelling(classes, "class folders", root)

    notices = [_counted(skipped)] if skipped else []
    if with_mask := sum(item.mask is not None for item in items):
        choice = f", from '{mask_folders[0]}' where they have several" if len(mask_folders) > 1 else ""
        notices.append(f"{with_mask:,} of {len(items):,} images have a mask{choice}.")
    if nested and labelled:
        notices.append(
            f"{nested:,} images are in folders inside their class's. If those are patients or slides, "
            "keep each on one side of the split with --group-from '([^/]+)/[^/]+$'"
        )
    return Listing(items, notices)


def _counted(skipped: Counter[str]) -> str:
    return "Skipped " + "; ".join(f"{what}: {count:,}" for what, count in skipped.items()) + "." if skipped else ""


def _part_depth(root: Path, folders: Sequence[list[str]]) -> int | None:
    """0 if train and test folders are above the classes, 1 if they are inside them, else None."""
    inside: dict[str, set[str]] = defaultdict(set)
    for names in folders:
        inside[names[0]].update(names[1:2])
    parts = sorted(name for name in inside if part_named(name))
    others = sorted(inside.keys() - parts)
    if parts and not others:
        return 0
    # One folder named "train" among others is a class, unless it has the classes inside it.
    if len(parts) > 1 or any(inside[name] & {other, *inside[other]} for name in parts for other in others):
        raise InputError(
            f"{root} has folders named as parts ({', '.join(parts)}) beside others ({', '.join(others[:5])}), so "
            "it is unclear which are classes. Rename the others to train, validation or test, or move them out."
        )
    in_parts = [len(names) > 1 and part_named(names[1]) is not None for names in folders]
    if any(in_parts) and not all(in_parts):
        example = "/".join(folders[in_parts.index(False)])
        raise InputError(f"{root} has train or test folders inside its classes, but {example} has images outside them.")
    return 1 if any(in_parts) else None
