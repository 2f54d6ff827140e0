"""Refusing, before any work, to rank by a metric that no run could have."""

from collections.abc import Sequence

from cbirbench.api.errors import InputError
from cbirbench.data.labelling import Labelling
from cbirbench.data.prepared import PreparedDataset
from cbirbench.data.split import Split
from cbirbench.scoring.names import needs_sites
from cbirbench.scoring.totals import have_both_kinds, totals


def check_rank_metric(metric: str, data: PreparedDataset, splits: Sequence[Split]) -> None:
    if metric.startswith("vote") and data.multi_label:
        raise InputError(f"--rank-by {metric} needs one label an image, and {data.title} has several. Try ndcg@K.")
    if not needs_sites(metric):
        return
    if data.sites is None:
        raise InputError(f"--rank-by {metric} needs each image's site. Name a sheet's column with --columns site=NAME.")
    if not any(have_both_kinds(totals(Labelling.of(data).relevance(split))).any() for split in splits):
        raise InputError(
            f"{metric} is not defined on this split: no query has both its class at another site and another class "
            "at its own site in the database. Choose another --rank-by."
        )
