"""A module's text without the values of its constants, which can be nearly all of it."""

import re

from ttbin.formats.flat.mapping import forget_pages

_HEX_START = re.compile(b'"0x')
_IN_A_CONSTANT = re.compile(rb'"ttnn\.constant"[^\n]*\Z')
_IN_A_RESOURCE = re.compile(rb"\n *[\w.$-]+: \Z")
_CPU_MODULE = re.compile(rb"cpu_module")
_LOOK_BACK = 1024
_FIRST_STEP, _LONGEST_STEP = 1 << 10, 1 << 22


def outline(text: memoryview) -> bytes:
    """The CPU module stays whole: no payload has it, so it is written again from this text."""
    parts, kept_from, position, met_cpu_module = [], 0, 0, False
    while found := _HEX_START.search(text, position):
        met_cpu_module = met_cpu_module or bool(_CPU_MODULE.search(text, position, found.start()))
        before = text[max(found.start() - _LOOK_BACK, position) : found.start()]
        position = _closing_quote(text, found.end())
        if _IN_A_RESOURCE.search(before) or (not met_cpu_module and _IN_A_CONSTANT.search(before)):
            parts.append(text[kept_from : found.end()])
            kept_from = position
    return b"".join([*parts, text[kept_from:]])


def _closing_quote(text: memoryview, position: int) -> int:
    step = _FIRST_STEP
    while position < len(text):
        if (found := bytes(text[position : position + step]).find(b'"')) >= 0:
            return position + found
        if step == _LONGEST_STEP:
            forget_pages(text)
        position, step = position + step, min(2 * step, _LONGEST_STEP)
    return len(text)
