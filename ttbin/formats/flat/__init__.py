"""Verified FlatBuffer reading and deterministic writing, driven by a schema that is data."""

from ttbin.formats.flat.mapping import map_file
from ttbin.formats.flat.reader import Table, identifier_of, open_root
from ttbin.formats.flat.schema import Schema

__all__ = ["Schema", "Table", "identifier_of", "map_file", "open_root"]
