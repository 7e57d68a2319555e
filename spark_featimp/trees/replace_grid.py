"""Predict along a grid that all rows share, for small trees, by summing differences.

Let V(n, k) be what the subtree under node n gives a row whose column holds candidate k, V(n) the
same for the row as it is, and R(n) be 1 if the row meets the conditions above n on other columns.
A curve moves from one candidate to the next only at the node where the two part:

    curve[k] - curve[k - 1] = sum of R(n) (V(n, k) - V(n, k - 1)), over the nodes n that part them
    curve[m] - prediction   = sum of R(n) (V(n, m) - V(n)), over the topmost nodes on the column

The *anchor* m can be any candidate. The most typical one makes most of its terms zero.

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
    Split,
    Swap,
    TreeArrays,
    goes_left,
    read_split,
)
from spark_featimp.trees.jit import (
    add_differences,
    aligned_empty,
    count_bits,
    differing_bytes,
    inlined,
    kernel,
    trailing_zeros,
)
from spark_featimp.trees.vectors import VECTOR_WORDS, load_words, store_words

MOST_TREE_NODES = 256
"""A register holds a byte for each row: a flag, or a leaf's position in its tree."""
_BLOCK = 1024
# From this many changed rows on, a loop over the whole block is faster than a list of them.
_DENSE_ROWS = 220
_DENSE_CONSTANT_ROWS = 60  # where all change alike, that loop runs in vectors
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
    anchors: np.ndarray
    """The point of each swap's anchor."""


class _Workspace(NamedTuple):
    """A program works in these arrays, on one block of rows at a time."""

    registers: np.ndarray
    """Shape (registers, block)."""
    words: np.ndarray
    """The same memory, with eight rows to a word."""
    differing: np.ndarray
    """The rows whose difference is not zero, as the bits of some words."""
    rows: np.ndarray
    """The same rows as a list."""
    differences: np.ndarray
    """Shape ((points + 1) * outputs, block). The extra point holds the rows' own predictions."""
    codes: np.ndarray
    """All rows, padded to whole blocks."""


def replace_on_grid(ensemble: Ensemble, codes: np.ndarray, batch: list[Swap]) -> list[np.ndarray]:
    """Return each swap's raw outputs, of shape (candidates, rows, outputs)."""
    program, n_rows = _program(ensemble, batch), codes.shape[1]
    curves = np.empty((program.starts[-1], ensemble.n_outputs, n_rows))
    work = _new_workspace(program, ensemble.n_outputs, codes)
    _run(program, ensemble.arrays, ensemble.fixed_point, work, curves)
    return np.split(curves.transpose(0, 2, 1), program.starts[1:-1])


def _new_workspace(program: _Program, n_outputs: int, codes: np.ndarray) -> _Workspace:
    """Allocate a workspace for running a program on the rows `codes`."""
    registers = aligned_empty((program.n_registers, _BLOCK), np.uint8)
    registers[:MOST_TREE_NODES] = np.arange(MOST_TREE_NODES)[:, None]
    return _Workspace(
        registers=registers,
        words=registers.view(np.int64),
        differing=np.empty(_BLOCK // 64, np.int64),
        rows=np.empty(_BLOCK + 4, np.uint16),
        differences=np.zeros(((program.starts[-1] + 1) * n_outputs, _BLOCK), np.int64),
        codes=np.pad(codes, [(0, 0), (0, -codes.shape[1] % _BLOCK)]),
    )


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
        kept[grids] = _Program(
            instructions, int(last_register) + 1, starts, starts[:-1] + writer.anchors
        )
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
        self.anchors: list[int] = []
        for slot, (features, pool) in enumerate(grids):
            agreement = np.zeros(starts[slot + 1] - starts[slot])
            for feature, candidates in zip(features, pool, strict=True):
                splits = np.flatnonzero(nodes["feature"] == feature)
                own: np.ndarray = np.array(candidates, ensemble.code_dtype)
                sides = _sides(ensemble.arrays, splits, own)
                agreement += _leaning(nodes, splits) @ sides
                sets = np.packbits(sides, 1, "little")
                for node, bits in zip(splits.tolist(), sets, strict=True):
                    self._mark(node, slot, int.from_bytes(bits.tobytes(), "little"))
            self.anchors.append(int(agreement.argmax()) if len(agreement) else 0)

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
            anchor, own = self._value(node, slot, self.anchors[slot]), self._value(node, _OWN, 0)
            self._add(_DIFFERENCE, slot, 0, self._reach(node, slot), anchor, own)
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


def _leaning(nodes: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Estimate the share of the training rows that each split sent left, less that sent right."""
    return (2 * nodes["share"][splits + 1] - 1) * 0.5 ** nodes["depth"][splits]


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
    program: _Program, trees: TreeArrays, fixed: FixedPoint, work: _Workspace, curves: np.ndarray
) -> None:
    """Run a program on each block of rows, and fill `curves`, of shape (points, outputs, rows)."""
    n_points, n_outputs, n_rows = curves.shape
    _, unit, divisor, base = fixed
    differences, width = work.differences, work.differences.shape[1]
    total = np.empty(width, np.int64)
    for start in range(0, n_rows, width):
        _execute(program.instructions, trees, fixed.values, start, work)
        for output in range(n_outputs):
            own, offset = differences[n_points * n_outputs + output], base[output]
            for slot in range(len(program.anchors)):
                first, stop = program.starts[slot], program.starts[slot + 1]
                for i in range(width):
                    total[i] = own[i]
                # The first line holds the anchor's difference, so take off the steps up to there.
                for point in range(first + 1, program.anchors[slot] + 1):
                    for i in range(width):
                        total[i] -= differences[point * n_outputs + output, i]
                for point in range(first, stop):
                    line = differences[point * n_outputs + output]
                    curve = curves[point, output, start : start + width]
                    for i in range(len(curve)):  # only the last block is short
                        total[i] += line[i]
                        line[i] = 0
                        scaled = _as_double(total[i]) * unit
                        curve[i] = (scaled if divisor == 1 else scaled / divisor) + offset
            for i in range(width):
                own[i] = 0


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
    registers, words, _, _, differences, codes = work
    for at in range(len(program)):
        operation, target = program[at, 0], np.uint64(program[at, 1])
        flag, a, b = np.uint64(program[at, 2]), np.uint64(program[at, 3]), np.uint64(program[at, 4])
        root = np.uint64(program[at, 5])
        if operation == _DECIDE:
            split = read_split(trees.nodes[a])
            own = codes[split.feature, start:]
            if split.table >= 0:
                _decide(trees, split, own, registers[target])
            else:  # this copy of the loop has no look-up, so LLVM vectorises it
                _decide(trees, split, own, registers[target])
        elif operation == _SELECT:
            _select(words, target, flag, a, b)
        elif operation == _DIFFERENCE:
            for column in range(len(values)):
                line = differences[target + np.uint64(column)]
                _add_difference(values[column, root:], line, flag, a, b, work)
        else:
            for column in range(len(values)):
                line = target + np.uint64(column)
                for i in range(_BLOCK):
                    differences[line, i] += values[column, root + registers[a, i]]


@inlined
def _decide(trees: TreeArrays, split: Split, codes: np.ndarray, flags: np.ndarray) -> None:
    """Flag the rows that a split sends left."""
    for i in range(len(flags)):
        flags[i] = _YES * goes_left(trees, split, codes[i])


@inlined
def _select(words: np.ndarray, target: int, flag: int, a: int, b: int) -> None:
    """Set the register `target` to register a in the flagged rows, and to b in the others."""
    flags, if_set, if_not = words[flag], words[a], words[b]
    # Any one vector of a constant register will do, and stays in the nearest cache.
    step_a, step_b = int(a >= MOST_TREE_NODES), int(b >= MOST_TREE_NODES)
    for first in range(0, _BLOCK // 8, VECTOR_WORDS):
        chosen = load_words(flags, first)
        one, other = load_words(if_set, first * step_a), load_words(if_not, first * step_b)
        store_words(words[target], first, one & chosen | other & ~chosen)


@inlined
def _add_difference(
    values: np.ndarray, line: np.ndarray, flag: int, a: int, b: int, work: _Workspace
) -> None:
    """Add `values[a] - values[b]` to the flagged rows of `line`. `flag`, a and b are registers."""
    registers, words, differing, rows, _, _ = work
    n_rows = _find_differing(registers, flag, a, b, differing)
    flags, after, before = registers[flag], registers[a], registers[b]
    if max(a, b) < MOST_TREE_NODES and n_rows >= _DENSE_CONSTANT_ROWS:
        change = values[a] - values[b]
        for i in range(len(line)):
            line[i] += change & np.int8(flags[i])
    elif n_rows >= _DENSE_ROWS:
        for word in range(_BLOCK // 8):
            kept = words[flag, word]  # the other rows then stand at the root on both sides
            add_differences(line, 8 * word, values, words[a, word] & kept, words[b, word] & kept)
    elif n_rows:
        _list_bits(differing, rows)
        for place in range(n_rows):
            i = rows[place]
            line[i] += values[after[i]] - values[before[i]]


@inlined
def _find_differing(registers: np.ndarray, flag: int, a: int, b: int, differing: np.ndarray) -> int:
    """Set the bits of the flagged rows whose two leaves differ, and count them."""
    flags, after, before = np.int64(flag) * _BLOCK, np.int64(a) * _BLOCK, np.int64(b) * _BLOCK
    n_rows = 0
    for word in range(_BLOCK // 64):
        first = 64 * word
        bits = differing_bytes(registers, flags + first, after + first, before + first)
        differing[word], n_rows = bits, n_rows + count_bits(bits)
    return n_rows


@inlined
def _list_bits(words: np.ndarray, positions: np.ndarray) -> None:
    """List the positions of the set bits.

    It writes four at a time, for fewer mispredicted branches, so it needs four spare places.
    """
    n_listed = 0
    for word in range(len(words)):
        bits = words[word]
        place, n_listed = n_listed, n_listed + count_bits(bits)
        while True:
            for lane in range(4):
                positions[np.uint64(place + lane)] = 64 * word + trailing_zeros(bits)
                bits &= bits - 1
            place += 4
            if bits == 0:
                break
