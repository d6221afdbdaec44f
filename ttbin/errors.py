"""The exceptions that input can cause."""

from collections.abc import Iterable


class Error(Exception):
    """Something is wrong with a file, an input or an option. The message says what, where and what to do."""


class FormatError(Error):
    """A file is damaged, or is not of the kind that it should be."""


class UnsupportedError(Error):
    """A valid program asks for something that ttbin cannot do."""


class MismatchError(Error):
    """A program ran, and its outputs are not the expected ones."""


class OverflowWarning(UserWarning):
    """A program runs on the emulator, but is predicted not to fit in its chip's memory."""


def did_you_mean(word: str, known: Iterable[str], likeness: float = 0.65) -> str:
    """The end of a message about an unknown name. It is empty if none is close."""
    from difflib import get_close_matches

    return "".join(f"; did you mean {match}?" for match in get_close_matches(word.lower(), known, 1, likeness))
