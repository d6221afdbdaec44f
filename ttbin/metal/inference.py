"""Works out on which chip, with which memory map, a capture was made.

Runtime args hold raw addresses, so a replay must allocate as the capturing process did. ttbin's own captures say how.
For others, each likely chip plays the allocations, and each address in the file votes for the shifts of the map that
would put a buffer there.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from ttbin.device.allocator import L1_SMALL_SIZE
from ttbin.device.buffer import Buffer
from ttbin.device.interpreter import Interpreter
from ttbin.device.memory_map import CARDS, MemoryMap, Settings, parse_settings
from ttbin.errors import Error
from ttbin.formats.systems import system_named
from ttbin.metal.library import stock_kernel
from ttbin.model import commands
from ttbin.model.commands import MEMORY_MAP, MESH, Command, CreateKernel, LightMetal
from ttbin.model.system import MOST_DEVICES, Chip
from ttbin.model.tensor import BufferType

# Grids with more or fewer cores fused off, the usual first.
_GRIDS = {"wormhole_b0": [(8, 8), (8, 9), (8, 7), (8, 10)], "blackhole": [(11, 10), (13, 10), (12, 10), (14, 10)]}
_KNOWN_DRAM_BASES = {"wormhole_b0": (32, 1_048_640), "blackhole": (64, 1_048_704)}  # of ttnn 0.67 and 0.81
_HIGHEST_DRAM_BASE, _LARGEST_L1_SMALL = 1 << 28, 1 << 19
_MOST_CLUES, _MOST_BUFFERS, _MOST_ARGS, _FINALISTS = 256, 64, 32, 8
# How far a clue is trusted: an arg that may be no address, one that is, and the address of one certain buffer.
_POSSIBLE, _ADDRESS, _CERTAIN = 1, 4, 8
_DRAM, _L1, _SMALL = BufferType.DRAM, BufferType.L1, BufferType.L1_SMALL


@dataclass(frozen=True, slots=True)
class Hardware:
    memory_map: MemoryMap
    mesh_shape: tuple[int, int]
    source: str  # of the map: "recorded", "given", "inferred" or "default"


class _Clue(NamedTuple):
    weight: int
    buffers: Sequence[Buffer]  # of which it may be the address, as the trial placed them


def hardware_of(content: LightMetal, chip: Chip | None = None, settings: Settings | None = None) -> Hardware:
    """What is given overrides what the file records. The rest is inferred."""
    sequence, recorded = content.commands, {} if chip else parse_settings(content.define(MEMORY_MAP) or "")
    fixed = {**recorded, **(settings or {})}
    trials = list(dict.fromkeys(each.with_settings(fixed) for each in _likely_maps(sequence, chip, fixed)))
    possible = [each for each in trials if not each.problem()]
    if not possible:
        raise Error(f"the memory map is impossible: {trials[0].problem()}")
    mesh_shape = _mesh_shape(content.define(MESH) or "1x1")
    if recorded:
        return Hardware(possible[0], mesh_shape, "given" if settings else "recorded")
    fitted = []
    for trial in possible:
        survey = _Survey(trial, mesh_shape)
        reached = survey.play(sequence)
        fitted.append((reached, *_fit(survey, fixed)))
        if reached == len(sequence) and not survey.clues:
            break
    _, score, best = max(fitted, key=lambda fit: fit[:2])
    return Hardware(best, mesh_shape, "given" if settings else "inferred" if score else "default")


def _mesh_shape(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,3})\s*[xX]\s*(\d{1,3})\s*", text)
    if not (match and 0 < int(match[1]) * int(match[2]) <= MOST_DEVICES):
        raise Error(
            f"{MESH} is {text!r:.40}; it must be rows and columns, such as 2x4, of {MOST_DEVICES} chips at most"
        )
    return int(match[1]), int(match[2])


def _likely_maps(sequence: Sequence[Command], chip: Chip | None, fixed: Settings) -> Iterator[MemoryMap]:
    has_small = any(type(each) is commands.BufferCreate and each.config.buffer_type is _SMALL for each in sequence)
    small = L1_SMALL_SIZE * has_small
    if chip:
        yield MemoryMap.of(chip, small)
        return
    for arch in [str(fixed["arch"])] if fixed.get("arch") in CARDS else CARDS:
        card = system_named(CARDS[arch]).chips[0]
        yield from (MemoryMap.of(replace(card, grid=grid), small) for grid in _GRIDS[arch])


def _fit(survey: "_Survey", fixed: Settings) -> tuple[int, MemoryMap]:
    """How well a trial's addresses can be made to agree with the file's, and the map that does so."""
    trial = survey.memory_map
    known_bases = [base - trial.dram_base for base in _KNOWN_DRAM_BASES.get(trial.arch, ())]
    dram_range = range(-trial.dram_base, _HIGHEST_DRAM_BASE - trial.dram_base)
    l1_range = range(trial.l1_small_size - _LARGEST_L1_SMALL, trial.l1_small_size + 1)
    dram_score, dram = survey.best_shift(_DRAM, [0, *known_bases], range(1) if "dram_base" in fixed else dram_range)
    l1_score, l1 = survey.best_shift(_L1, [0], range(1) if "l1_top" in fixed else l1_range)
    shifted = replace(trial, dram_base=trial.dram_base + dram, l1_top=trial.l1_top + l1)
    score = dram_score + l1_score + survey.best_shift(_SMALL, [0], range(1))[0]
    score += dram in known_bases
    return score, trial if shifted.problem() else shifted


class _Survey(Interpreter):
    """Plays the allocations alone, and notes each address that the file mentions."""

    def __init__(self, memory_map: MemoryMap, mesh_shape: tuple[int, int]) -> None:
        super().__init__(memory_map, mesh_shape)
        self.clues: dict[tuple[BufferType, int], _Clue] = {}
        self._known_kernels: dict[int, CreateKernel] = {}
        self._owners: dict[int, Buffer] = {}  # buffers that the allocator placed, from the end that a shift moves
        self._views: dict[int, Buffer] = {}
        self._used: set[Buffer] = set()

    def play(self, sequence: Sequence[Command]) -> int:
        for index, command in enumerate(sequence):
            try:
                self._note(command, sequence[index - 1] if index else None)
            except Error:
                return index
        return len(sequence)

    def _note(self, command: Command, previous: Command | None) -> None:
        match command:
            case commands.BufferCreate():
                self.execute(command)
                self._note_buffer(command, previous)
            case commands.BufferDeallocate() | commands.BufferDelete():
                self.execute(command)
                if isinstance(command, commands.BufferDelete):
                    self._owners.pop(command.buffer, None)
                    self._views.pop(command.buffer, None)
            case commands.EnqueueWriteBuffer() | commands.EnqueueReadBuffer() | commands.LightMetalCompare():
                self._used.add(self._reachable(command.buffer).buffer)
            case CreateKernel():
                self._require_on_grid(command.cores)
                self._known_kernels[command.id] = command
            case commands.CreateCircularBuffer(shadow=int(shadow), config=config):
                if shadow in self._owners and config.address is not None:
                    self._add(self._owners[shadow].config.buffer_type, config.address, _ADDRESS, [self._owners[shadow]])
            case commands.SetRuntimeArgsUint32() | commands.SetRuntimeArgs():
                self._note_args(command.kernel, command.args)
            case commands.SetRuntimeArgsUint32VecPerCore():
                for args in command.args:
                    self._note_args(command.kernel, args)

    def _note_buffer(self, command: commands.BufferCreate, previous: Command | None) -> None:
        buffer, config = self.buffers[command.id].buffer, command.config
        if command.address is None:
            if config.bottom_up in (None, buffer.region.bottom_up):
                self._owners[command.id] = buffer
        elif (
            isinstance(previous, commands.BufferCreate)
            and previous.id in self._owners
            and (previous.config == config and previous.device != command.device)
        ):
            # ttnn allocates for a mesh of one chip, and then makes that chip's view.
            self._add(config.buffer_type, command.address, _CERTAIN, [self._owners[previous.id]])
        else:
            self._views[command.id] = buffer

    def _note_args(self, kernel: int, args: Sequence[int | commands.AddressOf]) -> None:
        if len(self.clues) >= _MOST_CLUES or kernel not in self._known_kernels:
            return
        made = self._known_kernels[kernel]
        if stock := stock_kernel(made.path):
            places, weight = list(stock.addresses(made.config.compile_args).items()), _ADDRESS
        else:
            places, weight = [(place, kind) for place in range(_MOST_ARGS) for kind in (_DRAM, _L1)], _POSSIBLE
        for place, kind in places:
            address = args[place] if place < len(args) else None
            if not isinstance(address, int) or address % 16 or (kind, address) in self.clues:
                continue
            if not any(_holds(view, address) for view in _latest(self._views, kind)):
                self._add(kind, address, weight, _latest(self._owners, kind))

    def _add(self, kind: BufferType, address: int, weight: int, buffers: Sequence[Buffer]) -> None:
        if buffers and len(self.clues) < _MOST_CLUES:
            self.clues.setdefault((kind, address), _Clue(weight, buffers))

    def best_shift(self, kind: BufferType, usual: Sequence[int], allowed: range) -> tuple[int, int]:
        """Its score, and the shift. One that is not usual needs more than one arg that may be no address."""
        clues = [(address, clue) for (where, address), clue in self.clues.items() if where is kind]
        votes: Counter[int] = Counter()
        for address, clue in clues:
            for shift in {address - buffer.address for buffer in clue.buffers}:
                votes[shift] += clue.weight * (shift in allowed and not shift % self.chip.dram_alignment)
        voted = [shift for shift, count in votes.most_common(_FINALISTS) if count > _POSSIBLE]

        def merit(shift: int) -> tuple[int, bool, int]:
            score = used = 0
            for address, clue in clues:
                for buffer in clue.buffers:
                    if _holds(buffer, address - shift):
                        is_start = buffer.address == address - shift
                        score += 2 * clue.weight if is_start else clue.weight * (clue.weight == _ADDRESS)
                        used += buffer in self._used
                        break
            return score, shift in usual, used

        best = max([shift for shift in (*usual, *voted) if shift in allowed], key=merit)
        return merit(best)[0], best


def _latest(buffers: dict[int, Buffer], kind: BufferType) -> list[Buffer]:
    return [each for each in islice(reversed(buffers.values()), _MOST_BUFFERS) if each.config.buffer_type is kind]


def _holds(buffer: Buffer, address: int) -> bool:
    return buffer.address <= address < buffer.address + buffer.bytes_per_bank
