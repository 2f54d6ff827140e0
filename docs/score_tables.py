"""Write the tables of scores in the README and the findings from the records in leaderboards/.

Run `python docs/score_tables.py`. It replaces what lies between `<!-- table: NAME -->` and `<!-- end of table -->`.
"""

import re
from collections.abc import Callable
from pathlib import Path

from findings import best, haqdh, sre_cbir
from findings.cells import Table

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs/findings.md"]
TABLES: dict[str, Callable[[], Table]] = {
    table.__name__: table
    for table in (
        best.headline,
        haqdh.lead_on_kather,
        haqdh.lead_elsewhere,
        haqdh.ablations,
        haqdh.sweeps,
        haqdh.speed,
        sre_cbir.enhancement,
        sre_cbir.other_sre_cbir_runs,
        best.best_recipe,
        best.class_order_on_mobilenet,
        best.five_backbones,
        best.backbones,
        best.remaining_errors,
    )
}
MARKED = re.compile(r"<!-- table: (\w+) -->\n.*?<!-- end of table -->", re.DOTALL)


def marked_table(name: str) -> str:
    header, *rows = TABLES[name]()
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"<!-- table: {name} -->", *lines, "<!-- end of table -->"])


def with_current_tables(text: str) -> str:
    return MARKED.sub(lambda match: marked_table(match[1]), text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8", newline="\n")
