"""Unpacking a user's .zip file into the cache."""

import shutil
import stat
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from cbirbench.api.errors import InputError
from cbirbench.api.limits import MAX_IMAGES
from cbirbench.io.cache import section_folder
from cbirbench.io.checksums import writing_cache
from cbirbench.io.console import tracked
from cbirbench.io.digests import digest
from cbirbench.io.files import remove, replacing

_ALWAYS_ALLOWED = 1 << 28  # bytes, however small the archive is
_MOST_GROWTH = 100
_BY_HAND = "If you trust it, unpack it yourself, and give the folder."


def opened_archive(file: Path) -> zipfile.ZipFile:
    """Its stated sizes are within limits, and zipfile never gives more bytes than are stated."""
    try:
        try:
            archive = zipfile.ZipFile(file, metadata_encoding="utf-8")  # as macOS writes names, without saying so
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(file)
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is damaged, locked with a password, or not a {file.suffix} file ({error}).") from None
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    if len(members) > 3 * MAX_IMAGES or size > max(_ALWAYS_ALLOWED, _MOST_GROWTH * file.stat().st_size):
        problem = f"would expand to {size:,} bytes in {len(members):,} files"
    elif any(member.flag_bits & 1 for member in members):
        problem = "is locked with a password"
    elif any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        problem = "is compressed by another method than deflate"  # zipfile does not limit the memory that those take
    else:
        return archive
    archive.close()
    raise InputError(f"{file} {problem}, so it is not read. {_BY_HAND}")


def unpacked(file: Path) -> Path:
    """The cached folder with the archive's files. It is filled again if any of them is missing or cut short."""
    with opened_archive(file) as archive:
        members = _files_in(archive, file)
        contents = [(name, member.file_size, member.CRC) for name, member in sorted(members.items())]
        folder = section_folder("archives") / digest(contents)
        if not _is_whole(folder, members):
            with writing_cache(folder):
                if not _is_whole(folder, members):  # or else another process filled it while this one waited
                    remove(folder)
                    _unpack(archive, members, folder, file)
    return folder


def _files_in(archive: zipfile.ZipFile, file: Path) -> dict[str, zipfile.ZipInfo]:
    members: dict[str, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        path = PureWindowsPath(member.filename)  # which takes either slash, and knows drives
        if path.anchor or ".." in path.parts or any(PureWindowsPath(part).drive for part in path.parts):
            raise InputError(f"{file} holds the path '{member.filename}', which leads out of it. {_BY_HAND}")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise InputError(f"{file} holds the link '{member.filename}', which may lead out of it. {_BY_HAND}")
        if not member.filename.endswith(("/", "\\")) and members.setdefault(path.as_posix(), member) is not member:
            raise InputError(f"{file} holds two files called '{member.filename}'. {_BY_HAND}")
    return members


def _is_whole(folder: Path, members: dict[str, zipfile.ZipInfo]) -> bool:
    try:
        return folder.is_dir() and all((folder / name).stat().st_size == m.file_size for name, m in members.items())
    except OSError:
        return False


def _unpack(archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo], folder: Path, file: Path) -> None:
    size, free = sum(member.file_size for member in members.values()), shutil.disk_usage(folder.parent).free
    if size > free:
        raise InputError(f"{file} unpacks to {size:,} bytes, and the cache has {free:,} free. Set CBIRBENCH_CACHE.")
    with replacing(folder) as draft:
        draft.mkdir()
        for name, member in tracked(members.items(), f"Unpacking {file.name}", len(members)):
            try:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, (draft / name).open("xb") as target:
                    shutil.copyfileobj(source, target)
            except (OSError, EOFError, ValueError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
                raise InputError(f"{file} cannot be unpacked at '{name}' ({error}).") from None
