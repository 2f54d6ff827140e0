"""The tables of scores in the docs are those that docs/score_tables.py writes from the published records."""

import json
import re

import pytest

from score_tables import MARKED, PAGES, TABLES, marked_table
from support import REPOSITORY

TEXT = "\n".join(page.read_text("utf-8") for page in PAGES)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_what_the_published_records_give(name):
    in_the_docs = [match[0] for match in MARKED.finditer(TEXT) if match[1] == name]
    assert len(in_the_docs) == 1
    assert in_the_docs[0] == marked_table(name), "Run `python docs/score_tables.py`, then reread the text."


def test_every_marker_names_a_table_of_the_script():
    assert set(MARKED.findall(TEXT)) == set(TABLES)


def test_a_four_digit_score_outside_the_tables_is_one_that_a_paper_reports():
    reported = json.loads((REPOSITORY / "leaderboards/cbirbench.json").read_bytes())["reported"]
    quoted = set(re.findall(r"\b0\.\d{4}\b", MARKED.sub("", TEXT)))
    assert quoted and quoted <= {f"{figure['map']:.4f}" for figure in reported}
