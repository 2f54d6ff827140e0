"""The tables that test the claims of the SRE-CBIR paper."""

from findings.cells import Table, difference, score
from findings.published import BRAIN, CHENG_FIRST_FOLD, COVID, KATHER_FINE_TUNED, link, rows_of


def enhancement() -> Table:
    table = [["data", "original images", "enhanced images", "difference", "accuracy of each", "Dice"]]
    for title, source in {
        "Cheng's first fold": CHENG_FIRST_FOLD,
        "the four-class brain set": BRAIN,
        "COVID-QU-Ex": COVID,
    }.items():
        plain, enhanced = rows_of(source)["sre-cbir-plain"], rows_of(source)["sre-cbir"]
        accuracies = ", ".join(f"{row.metrics['classifier-accuracy']:.4f}" for row in (plain, enhanced))
        dice = f"{enhanced.metrics['dice']:.4f}" if "dice" in enhanced.metrics else "no masks"
        table.append(
            [link(title, source), score(plain), score(enhanced), difference(enhanced, plain), accuracies, dice]
        )
    return table


def other_sre_cbir_runs() -> Table:
    cheng, kather = rows_of(CHENG_FIRST_FOLD), rows_of(KATHER_FINE_TUNED)
    comparisons = [
        (
            link("Cheng's first fold, at 512 px", CHENG_FIRST_FOLD),
            cheng["sre-cbir:input_size=512"],
            cheng["sre-cbir"],
            "itself at 224 px",
        ),
        (
            link("Kather, which has no masks", KATHER_FINE_TUNED),
            kather["sre-cbir"],
            kather["haqdh"],
            "fine-tuned `haqdh`",
        ),
    ]
    table = [["data", "`sre-cbir`", "compared with", "difference"]]
    for data, row, base, base_name in comparisons:
        table.append([data, score(row), base_name, difference(row, base)])
    return table
