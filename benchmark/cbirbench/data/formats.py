"""Which files count as images."""

from pathlib import Path

PICTURES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp"}
DICOM = {".dcm", ".dicom", ".ima"}
VOLUMES = (".nii", ".nii.gz", ".mha", ".mhd", ".nrrd", ".mgz")
SLIDES = (".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".bif", ".czi", ".isyntax", ".qptiff")

SLICE_IT = "is a volume; slice it, and save each slice as an image of its own"
TILE_IT = "is a whole slide; tile it, and save each tile as an image of its own"


def is_dicom(path: Path) -> bool:
    """By suffix, or else by the marker in the file: scanners often write names such as IM0001."""
    suffix = path.suffix.lower()
    if suffix in DICOM or suffix in PICTURES or path.name.upper() == "DICOMDIR":
        return suffix in DICOM
    with path.open("rb") as handle:
        return handle.read(132)[128:] == b"DICM"


def is_image(path: Path) -> bool:
    """True for volumes and slides too, so that they are refused by name and not silently skipped."""
    if path.suffix.lower() in PICTURES or path.name.lower().endswith(VOLUMES + SLIDES):
        return True
    return path.is_file() and is_dicom(path)


def image_id(relative_path: str) -> str:
    """A path with forward slashes, less its suffix if that is an image format's."""
    stem, dot, suffix = relative_path.rpartition(".")
    suffix = dot + suffix.lower()
    return stem if suffix in PICTURES or suffix in DICOM else relative_path
