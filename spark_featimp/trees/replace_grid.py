"""Predict along a grid that all rows share, for small trees, by summing differences.

Let V(n, k) be what the subtree under node n gives a row whose column holds candidate k, V(n) the
same for the row as it is, and R(n) be 1 if the row meets the conditions above n on other columns.
A curve moves from one candidate to the next only at the node where the two part:

    curve[k] - curve[k - 1] = sum of R(n) (V(n, k) - V(n, k - 1)), over the nodes n that part them
    curve[0] - prediction   = sum of R(n) (V(n, 0) - V(n)), over the topmost nodes on the column

Which terms there are does not depend on the row. So they are written down once, as a program that
finds each V and R for a block of rows in vector loops, and adds a term only where it is not zero.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spark_featimp.trees.ensemble import (
    LEAF,
    Ensemble,
    FixedPoint,
    Swap,
    TreeArrays,
    goes_left,
    read_split,
)
from spark_featimp.trees.jit import count_bits, differing_bytes, inlined, kernel, trailing_zeros

MOST_TREE_NODES = 256
"""A register holds a byte for each row: a flag, or a leaf's position in its tree."""
_BLOCK = 1024
_KEPT_BYTES = 60_000_000

# An instruction is (operation, target, flag, a, b, root). Register r starts out as all r.
_DECIDE = 0  # registers[target] = whether node a sends the row left
_SELECT = 1  # registers[target] = a if flag else b
_DIFFERENCE = 2  # differences[target] += value[a] - value[b], where the flag is set
_PREDICT = 3  # differences[target] += value[a]
_NO, _YES = 0, 255
_OWN = -1


_Grids = tuple[tuple[tuple[int, ...], tuple[tuple[int, ...], ...]], ...]
"""Each swap's features and pool, in a form that can key a cache."""


class _Program(NamedTuple):
    """A program finds the curves of a batch of swaps."""

    instructions: np.ndarray
    n_registers: int
    starts: np.ndarray
    """Each swap's first point among the points of all curves, and then their number."""


class _Workspace(NamedTuple):
    """A program works in these arrays, on one block of rows at a time."""

    codes: np.ndarray
    """All rows, padded to whole blocks."""
    registers: np.ndarray
    """Shape (registers, block)."""
    rows: np.ndarray
    """The rows whose difference is not zero."""
    differences: np.ndarray
    """Shape ((points + 1) * outputs, block). The extra point holds the rows' own predictions."""


def replace_on_grid(ensemble: Ensemble, codes: np.ndarray, batch: list[Swap]) -> list[np.ndarray]:
    """Return each swap's raw outputs, of shape (candidates, rows, outputs)."""
    program, n_rows = _program(ensemble, batch), codes.shape[1]
    curves = np.empty((program.starts[-1], ensemble.n_outputs, n_rows))
    padded = np.pad(codes, [(0, 0), (0, -n_rows % _BLOCK)])
    _run(program, ensemble.arrays, ensemble.fixed_point, padded, curves)
    return np.split(curves.transpose(0, 2, 1), program.starts[1:-1])


def _program(ensemble: Ensemble, batch: list[Swap]) -> _Program:
    """Write the program for a batch, unless the ensemble has kept it."""
    grids = tuple((tuple(swap.features), tuple(map(tuple, swap.pool.tolist()))) for swap in batch)
    kept = ensemble.grid_programs
    if grids not in kept:
        if sum(program.instructions.nbytes for program in kept.values()) > _KEPT_BYTES:
            kept.clear()
        starts = np.cumsum([0, *(swap.n_candidates for swap in batch)])
        writer = _Writer(ensemble, grids, starts.tolist())
        trees = zip(ensemble.roots.tolist(), ensemble.tree_output.tolist(), strict=True)
        instructions = np.concatenate([writer.tree(root, output) for root, output in trees])
        last_register = instructions[instructions[:, 0] <= _SELECT, 1].max(initial=_YES)
        kept[grids] = _Program(instructions, int(last_register) + 1, starts)
    return kept[grids]


class _Writer:
    """A writer turns trees into instructions.

    A *slot* is a swap's position. Sets of candidates, and of slots, are the bits of an int.
    """

    def __init__(self, ensemble: Ensemble, grids: _Grids, starts: list[int]) -> None:
        nodes = ensemble.nodes
        self._starts, self._n_outputs, self._n_slots = starts, ensemble.n_outputs, len(grids)
        self._right, self._parent = nodes["right"].tolist(), nodes["parent"].tolist()
        self._is_leaf = (nodes["feature"] == LEAF).tolist()
        self._slot: dict[int, int] = {}
        self._going_left: dict[int, int] = {}
        self._everyone = [(1 << len(pool[0])) - 1 if pool else 0 for _, pool in grids]
        self._slots_within = [0] * len(nodes)
        for slot, (features, pool) in enumerate(grids):
            for feature, candidates in zip(features, pool, strict=True):
                splits = np.flatnonzero(nodes["feature"] == feature)
                own: np.ndarray = np.array(candidates, ensemble.code_dtype)
                sets = np.packbits(_sides(ensemble.arrays, splits, own), 1, "little")
                for node, bits in zip(splits.tolist(), sets, strict=True):
                    self._mark(node, slot, int.from_bytes(bits.tobytes(), "little"))

    def _mark(self, node: int, slot: int, going_left: int) -> None:
        """Note which candidates a node sends left, and that its ancestors hold its slot."""
        self._slot[node], self._going_left[node] = slot, going_left
        while node >= 0 and not self._slots_within[node] >> slot & 1:
            self._slots_within[node] |= 1 << slot
            node = self._parent[node]

    def tree(self, root: int, output: int) -> np.ndarray:
        """Write the instructions for one tree."""
        self._written: list[tuple[int, ...]] = []
        self._root, self._output = root, output
        self._known: dict[tuple[int, ...], int] = {}
        self._own: dict[int, int] = {}
        self._arriving: dict[int, dict[int, int]] = {}
        self._reaches = {(root, _OWN): _YES}
        self._visit(root, {})
        self._add(_PREDICT, self._n_slots, 0, _YES, self._value(root, _OWN, 0), 0)
        return np.array(self._written, np.int32)

    def _visit(self, node: int, arriving: dict[int, int]) -> None:
        """Write the terms of the nodes under `node`.

        `arriving` holds, for each slot that is tested above, the candidates that get here.
        """
        if not self._slots_within[node]:
            return
        sides, self._arriving[node] = [arriving, arriving], arriving
        if (slot := self._slot.get(node)) is not None:
            here, left = arriving.get(slot, self._everyone[slot]), self._going_left[node]
            sides = [arriving | {slot: here & left}, arriving | {slot: here & ~left}]
        self._visit(node + 1, sides[0])
        self._visit(self._right[node], sides[1])
        if slot is None:
            return
        if slot not in arriving:
            first, own = self._value(node, slot, 0), self._value(node, _OWN, 0)
            self._add(_DIFFERENCE, slot, 0, self._reach(node, slot), first, own)
        parted = (left ^ left << 1) & here & here << 1
        while parted:
            parted ^= 1 << (k := parted.bit_length() - 1)
            after, before = self._value(node, slot, k), self._value(node, slot, k - 1)
            self._add(_DIFFERENCE, slot, k, self._reach(node, slot), after, before)

    def _value(self, node: int, slot: int, k: int) -> int:
        """Return the register of V(node, k), or of V(node) for the slot `_OWN`."""
        if self._is_leaf[node]:
            return node - self._root
        if self._slot.get(node) == slot:
            is_left = self._going_left[node] >> k & 1
            return self._value(node + 1 if is_left else self._right[node], slot, k)
        is_own = slot == _OWN or not self._slots_within[node] >> slot & 1
        if is_own and node in self._own:
            return self._own[node]
        left, right = self._value(node + 1, slot, k), self._value(self._right[node], slot, k)
        value = self._once(_SELECT, self._once(_DECIDE, 0, node, 0), left, right)
        return self._own.setdefault(node, value) if is_own else value

    def _reach(self, node: int, slot: int) -> int:
        """Return the register of R(node)."""
        key = node, slot if slot in self._arriving[node] else _OWN
        if (reach := self._reaches.get(key)) is None:
            reach = self._reach(parent := self._parent[node], slot)
            if self._slot.get(parent) != slot:
                sides = (reach, _NO) if node == parent + 1 else (_NO, reach)
                reach = self._once(_SELECT, self._once(_DECIDE, 0, parent, 0), *sides)
            self._reaches[key] = reach
        return reach

    def _once(self, *instruction: int) -> int:
        """Write an instruction unless it is written, and return the register of its result."""
        if (target := self._known.get(instruction)) is None:
            target = self._known[instruction] = MOST_TREE_NODES + len(self._known)
            self._written.append((instruction[0], target, *instruction[1:], self._root))
        return target

    def _add(self, operation: int, slot: int, k: int, flag: int, a: int, b: int) -> None:
        """Write an instruction that adds to point k of a slot's curve."""
        target = (self._starts[slot] + k) * self._n_outputs + self._output
        self._written.append((operation, target, flag, a, b, self._root))


@kernel
def _sides(trees: TreeArrays, splits: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Say whether each of the nodes `splits` sends each code left, in the shape (splits, codes)."""
    sides = np.empty((len(splits), len(codes)), np.bool_)
    for i in range(len(splits)):
        split = read_split(trees.nodes[splits[i]])
        for k in range(len(codes)):
            sides[i, k] = goes_left(trees, split, codes[k])
    return sides


@kernel
def _run(
    program: _Program, trees: TreeArrays, fixed: FixedPoint, codes: np.ndarray, curves: np.ndarray
) -> None:
    """Run a program on each block of rows, and fill `curves`, of shape (points, outputs, rows)."""
    n_points, n_outputs, n_rows = curves.shape
    (values, unit, divisor, base), starts = fixed, program.starts
    registers = np.empty((program.n_registers, _BLOCK), np.uint8)
    for register in range(MOST_TREE_NODES):
        for i in range(_BLOCK):
            registers[register, i] = register
    differences = np.zeros(((n_points + 1) * n_outputs, _BLOCK), np.int64)
    work = _Workspace(codes, registers, np.empty(_BLOCK + 4, np.uint16), differences)
    total = np.empty(_BLOCK, np.int64)
    for start in range(0, n_rows, _BLOCK):
        _execute(program.instructions, trees, values, start, work)
        for output in range(n_outputs):
            own, offset = n_points * n_outputs + output, base[output]
            for slot in range(len(starts) - 1):
                for i in range(_BLOCK):
                    total[i] = differences[own, i]
                for point in range(starts[slot], starts[slot + 1]):
                    line = differences[point * n_outputs + output]
                    curve = curves[point, output, start : start + _BLOCK]
                    for i in range(len(curve)):  # only the last block is short
                        total[i] += line[i]
                        line[i] = 0
                        curve[i] = _as_double(total[i]) * unit / divisor + offset
            for i in range(_BLOCK):
                differences[own, i] = 0


@inlined
def _as_double(whole: int) -> float:
    """Convert an integer by its halves, since AVX2 converts only 32-bit integers in vectors."""
    low = np.int32(whole)
    return np.float64(np.int32((whole - low) >> 32)) * 2.0**32 + np.float64(low)


@inlined
def _execute(
    program: np.ndarray, trees: TreeArrays, values: np.ndarray, start: int, work: _Workspace
) -> None:
    """Carry out each instruction on the block of rows that begins at `start`."""
    codes, registers, rows, differences = work
    width = registers.shape[1]  # LLVM would unroll a loop of known length instead of vectorising it
    for at in range(len(program)):
        operation, target = program[at, 0], np.uint64(program[at, 1])
        flag, a, b = np.uint64(program[at, 2]), np.uint64(program[at, 3]), np.uint64(program[at, 4])
        root = np.uint64(program[at, 5])
        if operation == _DECIDE:
            split = read_split(trees.nodes[a])
            for i in range(width):
                code = codes[split.feature, np.uint64(start + i)]
                registers[target, i] = _YES * goes_left(trees, split, code)
        elif operation == _SELECT:
            for i in range(width):
                chosen = registers[flag, i]
                registers[target, i] = registers[a, i] & chosen | registers[b, i] & ~chosen
        elif operation == _DIFFERENCE:
            n_rows = _list_differing(registers, flag, a, b, rows)
            for column in range(len(values)):
                line = target + np.uint64(column)
                for place in range(n_rows):
                    i = rows[place]
                    after, before = root + registers[a, i], root + registers[b, i]
                    differences[line, i] += values[column, after] - values[column, before]
        else:
            for column in range(len(values)):
                line = target + np.uint64(column)
                for i in range(width):
                    differences[line, i] += values[column, root + registers[a, i]]


@inlined
def _list_differing(registers: np.ndarray, flag: int, a: int, b: int, rows: np.ndarray) -> int:
    """List in `rows` the flagged rows whose two leaves differ, and count them.

    It writes four at a time, for fewer mispredicted branches, so `rows` needs four spare places.
    """
    n_rows, width = 0, registers.shape[1]
    flags, after, before = np.int64(flag) * width, np.int64(a) * width, np.int64(b) * width
    for first in range(0, width, 64):
        bits = differing_bytes(registers, flags + first, after + first, before + first)
        place, n_rows = n_rows, n_rows + count_bits(bits)
        while True:
            for lane in range(4):
                rows[np.uint64(place + lane)] = first + trailing_zeros(bits)
                bits &= bits - 1
            place += 4
            if bits == 0:
                break
    return n_rows
