"""The published boards that the tables are made from."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from cbirbench.reports.boards import Board
from cbirbench.reports.rows import Row
from cbirbench.results.published import PublishedFolder
from cbirbench.results.verification import read_and_check
from cbirbench.site.pages import Site

LEADERBOARDS = Path(__file__).resolve().parents[2] / "leaderboards"
DINO = "vit_small_patch14_dinov2.lvd142m"


class Source(NamedTuple):
    """One backbone's rows on a board."""

    board: str  # the key that ends its folder's name
    backbone: str = "mobilenetv2_100.ra_in1k"


KATHER, KATHER_BY_SLIDE = Source("c7864b00"), Source("c2fadb51")
KATHER_TUNED, KATHER_SWEEPS = Source("530b9cd2"), Source("0ac021f5")
KATHER_FINE_TUNED, KATHER_ONE_EPOCH = Source("efa102f2"), Source("0111e0b0")
CHENG, CHENG_FIRST_FOLD = Source("fdfe1258"), Source("ae225f86")
BRAIN, COVID, FASHION = Source("57d642a2"), Source("72eeaf2a"), Source("e832aa13")
DINO_KATHER, DINO_KATHER_BY_SLIDE = Source(KATHER.board, DINO), Source(KATHER_BY_SLIDE.board, DINO)
KATHER_FOLDS = Source("9cd29fb0")
DINO_CHENG = Source(CHENG.board, DINO)

FROZEN_BOARDS = [
    ("Kather, 32 bits", KATHER, 32),
    ("Kather, 64 bits", KATHER, 64),
    ("Kather, 128 bits", KATHER, 128),
    ("Kather, by slide", KATHER_BY_SLIDE, 64),
    ("Cheng, five folds", CHENG, 64),
    ("the four-class brain set", BRAIN, 64),
    ("COVID-QU-Ex", COVID, 64),
    ("Fashion-MNIST", FASHION, 64),
]


@cache
def boards() -> dict[str, Board]:
    verified = read_and_check(PublishedFolder(LEADERBOARDS))
    if verified.problems:
        raise ValueError("\n".join(verified.problems))
    return {board.key: board for board in Site(verified).boards}


def rows_of(source: Source, bits: int = 64) -> dict[str, Row]:
    """Its rows of that bit length, and those that have none, by label."""
    rows = [row for row in boards()[source.board].rows if row.first.inputs.protocol.backbone == source.backbone]
    return {row.label: row for row in rows if row.bits in (bits, None)}


def link(text: str, source: Source, to_root: str = "../") -> str:
    (folder,) = LEADERBOARDS.glob(f"boards/*-{source.board}")
    return f"[{text}]({to_root}leaderboards/boards/{folder.name}/table.md)"
