"""Tables derived from records."""
