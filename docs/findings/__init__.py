"""The tables that score_tables.py writes."""
