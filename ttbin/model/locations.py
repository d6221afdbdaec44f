"""Source locations, for people to read."""

import re
from functools import lru_cache

_PLACE = re.compile(r'"(?<!\\")((?:[^"\\]|\\.)*+)"(?::(\d+):\d+)?')


def names_in(location: str) -> list[str]:
    """All that it quotes but its files."""
    return [text for text, line in _PLACE.findall(location) if not line]


@lru_cache(maxsize=4096)
def describe_location(location: str) -> str:
    """The first name in a location, and its first file and line: `jit(f)/add model.py:3`."""
    places = _PLACE.findall(location)
    name = next((text for text, line in places if not line), "")
    source = next((f"{text}:{line}" for text, line in places if line), "")
    return f"{name} {source}".strip() if places or location.startswith("loc(") else location
