"""`--dataset FILE.csv`."""

import os
import posixpath
from pathlib import Path, PureWindowsPath

from cbirbench import Dataset, InputError, Item, Listing, Part, hookimpl, read_table
from cbirbench_datasets._names import check_one_spelling, part_named
from cbirbench_datasets._own import OwnDataset
from cbirbench_datasets._walking import composed, unique_ids

_MOST_NAMED = 20
_OPTIONAL = ("mask", "group", "split", "fold")
# Ignoring such a column would put a patient on both sides. The first one found gives the groups.
_GROUPS = ("group", "patient", "subject", "case", "slide")


class Manifest(OwnDataset):
    def listing_for_search(self) -> Listing:
        return self.read(labelled=False)

    def read(self, labelled: bool = True) -> Listing:
        table = read_table(self.path, ["image", *["label"] * labelled], ["label", *_OPTIONAL, *_GROUPS])
        rows, notices = table.rows, []
        if table.ignored:
            notices.append(f"Ignored columns: {', '.join(table.ignored)}. If one holds patients, name it `group`.")
        column = next((name for name in _GROUPS if any(row.get(name) for row in rows.values())), "group")
        if column != "group":
            notices.append(f"The {column} column gives the groups.")
        for row in rows.values():
            row["group"] = {name: row.pop(name, "") for name in _GROUPS}[column]
        if labelled:
            self._check_cells(rows)
        files = self._files(rows)
        items = []
        for id, (line, row), (image, mask) in zip(self._ids(files), rows.items(), files.values(), strict=True):
            group, fold = row["group"] or None, row.get("fold") or None
            items.append(Item(id, image, self._labels(line, row), mask, group, self._part(line, row), fold))
        check_one_spelling((label for item in items for label in item.labels), "labels", self.path)
        check_one_spelling((item.group for item in items if item.group), "groups", self.path)
        return Listing(items, notices)

    def _files(self, rows: dict[int, dict[str, str]]) -> dict[int, tuple[Path, Path | None]]:
        """Each line's image and mask."""
        self._spellings: dict[Path, dict[str, list[str]]] = {}
        self._missing: list[str] = []
        files = {
            line: (self._file(line, row["image"]), self._file(line, row["mask"]) if row.get("mask") else None)
            for line, row in rows.items()
        }
        if self._missing:
            named = "".join(self._missing[:_MOST_NAMED]) + "\n  ..." * (len(self._missing) > _MOST_NAMED)
            raise InputError(
                f"{self.path} names {len(self._missing)} file(s) that do not exist. Paths are relative to the "
                f"manifest's own folder:{named}"
            )
        return files

    def _ids(self, files: dict[int, tuple[Path, Path | None]]) -> list[str]:
        first_lines: dict[str, int] = {}
        for line, (image, _) in files.items():
            if (first := first_lines.setdefault(self._relative(image), line)) != line:
                raise self._error(line, f"this image is on line {first} too. List it once, with its labels joined by |")
        return unique_ids(list(first_lines))

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}.")

    def _check_cells(self, rows: dict[int, dict[str, str]]) -> None:
        used = {"image", "label"} | {name for row in rows.values() for name, cell in row.items() if cell}
        if {"split", "fold"} <= used:
            raise InputError(f"{self.path} gives both `split` and `fold`, so it is unclear which to use. Keep one.")
        for line, row in rows.items():
            for name, cell in row.items():
                if not cell and name in used and name != "mask":
                    raise self._error(line, f"`{name}` is empty. Fill it in on every row, or delete the row")

    def _labels(self, line: int, row: dict[str, str]) -> tuple[str, ...]:
        labels = tuple(filter(None, map(str.strip, row.get("label", "").split("|"))))
        if row.get("label") and not labels:
            raise self._error(line, "`label` is empty. Fill it in, or delete the row")
        return labels

    def _part(self, line: int, row: dict[str, str]) -> Part | None:
        part = part_named(row.get("split", ""))
        if row.get("split") and part is None:
            raise self._error(line, f"the split '{row['split']}' is not train, validation, test or database")
        return part

    def _relative(self, file: Path) -> str:
        inside = file.is_relative_to(self.path.parent)
        return composed((file.relative_to(self.path.parent) if inside else file).as_posix())

    def _file(self, line: int, typed: str) -> Path:
        """The file as Windows or macOS would find it: with either slash, and whatever the case."""
        file = self.path.parent / posixpath.normpath(typed.replace("\\", "/"))
        if os.path.isfile(file):  # noqa: PTH113, since Path.is_file raises on a name that is too long
            return file
        match = Path(file.anchor)
        for name in file.parts[1:]:
            if match not in self._spellings:
                self._spellings[match] = {}
                for entry in match.iterdir() if os.access(match, os.R_OK) and match.is_dir() else ():
                    self._spellings[match].setdefault(composed(entry.name).casefold(), []).append(entry.name)
            candidates = self._spellings[match].get(composed(name).casefold(), [])
            match /= candidates[0] if len(candidates) == 1 else name
        if not os.path.isfile(match):  # noqa: PTH113
            hint = " (a path on a Windows drive)" * bool(PureWindowsPath(typed).drive and os.name != "nt")
            self._missing.append(f"\n  line {line}: {typed}{hint}")
        return match


@hookimpl
def open_dataset(path: Path) -> Dataset | None:
    return Manifest(path) if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt") else None
