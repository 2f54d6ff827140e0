"""The built-in methods, parts and indexes."""
