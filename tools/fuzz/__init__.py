"""Fuzzes ttbin's parsers. See docs/fuzzing.md."""
