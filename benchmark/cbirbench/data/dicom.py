"""Reading a DICOM image as a viewer shows it: rescaled, windowed, and inverted where the file says so."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.pixels import apply_color_lut, apply_windowing

from cbirbench.data import formats
from cbirbench.data.dicom_codecs import stored_values
from cbirbench.data.raster import (
    STRETCHED,
    Decoded,
    Raster,
    Unreadable,
    as_pixels,
    check_size,
    is_flat,
    rounded,
    stretched,
)

# By (implicit VR, little endian), for files that do not name their transfer syntax.
_PLAIN_SYNTAXES = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)
_PIXEL_KINDS = ("Pixel", "FloatPixel", "DoubleFloatPixel")  # how the names of their data and padding tags start


def read_image(path: Path) -> Decoded:
    file = _opened(path)
    stored = stored_values(file)
    raster = _in_colour(file, stored) or _in_grey(file, stored)
    patient, study = _ids(file)
    return replace(as_pixels(raster), patient=patient, study=study)


def read_ids(path: Path) -> tuple[str, str]:
    return _ids(pydicom.dcmread(path, stop_before_pixels=True, force=True))


def _ids(file: Dataset) -> tuple[str, str]:
    return _text(file, "PatientID"), _text(file, "StudyInstanceUID")


def read_mask(path: Path) -> Raster:
    """The labels as they are stored. A mask often has its scan's header, whose window and rescaling do not suit it."""
    file = _opened(path)
    stored = stored_values(file)
    raster = _in_colour(file, stored) or Raster(_rescaled(file, stored) if stored.all() else stored)
    syntax = file.file_meta.TransferSyntaxUID
    is_lossy_jpeg_2000 = syntax in (uid.JPEG2000, uid.HTJ2K) and file.get("LossyImageCompression") == "01"
    return replace(raster, lossy=syntax in _LOSSY_SYNTAXES or is_lossy_jpeg_2000)


def _opened(path: Path) -> Dataset:
    file = pydicom.dcmread(path, defer_size="1 MB", force=True)  # `force` allows for no preamble
    if "Rows" not in file or not any(f"{kind}Data" in file for kind in _PIXEL_KINDS):
        raise Unreadable("is DICOM with no image in it: it holds something else, or it is cut short")
    if "TotalPixelMatrixRows" in file:
        raise Unreadable(formats.TILE_IT)
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise Unreadable(formats.SLICE_IT)
    check_size(file.Rows, file.Columns)
    if not file.file_meta.get("TransferSyntaxUID"):
        file.file_meta.TransferSyntaxUID = _PLAIN_SYNTAXES[file.original_encoding]  # type: ignore[index]
    if "PixelData" in file and file.BitsAllocated > 16 and file.file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian:
        raise Unreadable("is 32-bit big-endian DICOM, whose bytes programs order differently; save it as little endian")
    return file


def _text(file: Dataset, keyword: str) -> str:
    return str(file.get(keyword) or "").strip()


def _in_colour(file: Dataset, stored: np.ndarray) -> Raster | None:
    if stored.ndim > (2 if file.SamplesPerPixel == 1 else 3):  # more frames than the header states
        raise Unreadable(formats.SLICE_IT)
    conversions = ("DICOM in colour: converted to RGB",)
    if file.PhotometricInterpretation != "PALETTE COLOR":
        return Raster(stored, conversions) if stored.ndim == 3 else None
    colours = apply_color_lut(stored, file)
    if "RedPaletteColorLookupTableData" in file and not file.file_meta.TransferSyntaxUID.is_little_endian:
        colours = colours.byteswap()  # pydicom reads such a table as little endian
    return Raster(colours, conversions, stored)


def _in_grey(file: Dataset, stored: np.ndarray) -> Raster:
    values, padding = _rescaled(file, stored), _padding(file, stored)
    if padding.all():
        return Raster(np.zeros(stored.shape, np.uint8))
    values[padding & ~np.isfinite(values)] = 0
    if not np.isfinite(values).all():
        raise Unreadable("holds NaN or infinity")

    display = _functional_group(file, "FrameVOILUTSequence")
    hidden = np.zeros_like(padding)
    if display.get("VOILUTSequence"):
        table, first = _table(file, display.VOILUTSequence[0], values)
        white = 2 ** max(8, int(table.max()).bit_length()) - 1  # many tables declare more bits than they use
        shown = rounded(_looked_up(values, table, first) * (255 / white))
        conversion = "DICOM: rescaled, then shown through their first lookup table"
    elif (window := _window(display, values)) is not None:
        shown = rounded(apply_windowing(values, window))
        conversion = "DICOM: rescaled, then shown through their first window"
    else:
        shown, hidden = stretched(values, ~padding), padding
        conversion = f"DICOM with no window: {STRETCHED}"
    if is_flat(shown) and not is_flat(stored[~padding][None]):
        raise Unreadable(
            f"would be blank: its window or lookup table shows all its values, {values[~padding].min():g} to "
            f"{values[~padding].max():g}, as one grey; correct or delete those tags"
        )

    conversions = [conversion]
    # MONOCHROME1 files often say INVERSE as well. Both tags then describe the same inversion.
    if file.PhotometricInterpretation == "MONOCHROME1":
        shown = 255 - shown
        conversions.append("MONOCHROME1: inverted")
    elif _text(file, "PresentationLUTShape") == "INVERSE":
        shown = 255 - shown
        conversions.append("DICOM marked INVERSE: inverted")
    shown[hidden] = 0
    return Raster(shown, tuple(conversions))


def _functional_group(file: Dataset, keyword: str) -> Dataset:
    """Where some tags are: in a functional group if the file is enhanced DICOM, or else at its top level."""
    for groups in (file.get("PerFrameFunctionalGroupsSequence"), file.get("SharedFunctionalGroupsSequence")):
        if groups and groups[0].get(keyword):
            return groups[0].get(keyword)[0]
    return file


def _rescaled(file: Dataset, stored: np.ndarray) -> np.ndarray:
    """Values in the modality's own units, such as Hounsfield units."""
    tags, values = _functional_group(file, "PixelValueTransformationSequence"), stored.astype(np.float64)
    if tags.get("ModalityLUTSequence"):
        return _looked_up(values, *_table(file, tags.ModalityLUTSequence[0], values))
    return values * float(tags.get("RescaleSlope") or 1) + float(tags.get("RescaleIntercept") or 0)


def _padding(file: Dataset, stored: np.ndarray) -> np.ndarray:
    """A mask of the padding: pixels outside the scanned area."""
    for kind in _PIXEL_KINDS:
        value, limit = file.get(f"{kind}PaddingValue"), file.get(f"{kind}PaddingRangeLimit")
        if value is None:
            continue
        if np.isnan(value):
            return np.isnan(stored)
        ends = np.array([value, value if limit is None else limit])
        if stored.dtype.itemsize == 2:  # some writers give -2000 as the unsigned 63536
            ends = ends.astype(stored.dtype)
        return (stored >= ends.min()) & (stored <= ends.max())
    return np.zeros(stored.shape, bool)


def _window(tags: Dataset, values: np.ndarray) -> Dataset | None:
    """The first window, as the header of an 8-bit image, for which pydicom's output runs from 0 to 255."""
    if not tags.get("WindowWidth") or tags.get("WindowCenter") in (None, ""):
        return None
    centre, width = (np.ravel(value).astype(float)[0] for value in (tags.WindowCenter, tags.WindowWidth))
    if width <= 0:
        return None
    window = Dataset()
    window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 8, 0
    window.WindowCenter, window.WindowWidth = centre, width
    window.VOILUTFunction = _text(tags, "VOILUTFunction") or "LINEAR"
    # LINEAR is meant for whole numbers, and takes 1 off the width. Maps of fractions would be left black and white.
    if window.VOILUTFunction == "LINEAR" and (width < 1 or (width == 1 and (values % 1).any())):
        window.VOILUTFunction = "LINEAR_EXACT"
    return window


def _table(file: Dataset, tags: Dataset, inputs: np.ndarray) -> tuple[np.ndarray, int]:
    """A lookup table's entries, and the input that the first is for.

    pydicom's own lookup wraps around when the inputs need more bits than the entries have.
    """
    count, first = tags.LUTDescriptor[0] % 2**16 or 2**16, tags.LUTDescriptor[1]
    if first >= 2**15 and inputs.min() < 0:  # a negative number that was written as unsigned
        first -= 2**16
    if isinstance(tags.LUTData, bytes):
        entries = np.frombuffer(tags.LUTData, "<u2" if file.file_meta.TransferSyntaxUID.is_little_endian else ">u2")
    else:
        entries = np.ravel(tags.LUTData).astype(np.uint16)
    if len(entries) == (count + 1) // 2:  # two 8-bit entries in each word
        entries = entries.astype("<u2").view(np.uint8)
    if len(entries) < count:
        raise Unreadable(f"has a lookup table with {len(entries):,} of its {count:,} entries")
    return entries[:count].astype(np.float64), first


def _looked_up(values: np.ndarray, table: np.ndarray, first: int) -> np.ndarray:
    return table[np.rint(values - first).clip(0, len(table) - 1).astype(np.intp)]
