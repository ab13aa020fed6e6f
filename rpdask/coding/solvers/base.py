"""What every solver shares: tiles, threads, prepared atoms and the check of the signals."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rpdask.coding.codes import Codes, code_dtype
from rpdask.coding.settings import CodingSettings
from rpdask.coding.signals import LARGEST, SMALLEST, invalid_rows, is_ordinary
from rpdask.coding.solvers.problems import fill_room, make_problem, with_room
from rpdask.coding.tally import Tally
from rpdask.graphs.executor import each, process_threads, threads
from rpdask.kernels.coding.layout import Problem, make_workspace
from rpdask.kernels.jit import frozen
from rpdask.kernels.memory import padded, slices
from rpdask.nearest.sparse import dense

# The most that one Gram matrix may take: 8192 atoms in float32.
GRAM_BYTES = 2**28
# Atoms of this many values outgrow the cache, so a scan of them should serve many rows.
LARGE = 2**20
# A tile's rows times the atoms: enough to hide Python's share, and few enough for a thread.
_TILE_PRODUCTS, _LEAST_PRODUCTS = 2**19, 2**15
# No tile, made dense, holds more values than a block.
TILE_VALUES = 2**22
# Takes any float64 under SMALLEST to between that and LARGEST, and changes none of its digits.
_ZOOM = 2.0**600

# Dense or CSR signals, and the number of the first in the whole input.
Rows = tuple[Any, int]
# Takes dense signals to their codes.
Method = Callable[[np.ndarray], Codes]
_NO_FLOAT32, _NO_FLOAT64 = frozen(np.empty(0, np.float32)), frozen(np.empty(0))


def solver_bytes(n_atoms: int, n_features: int) -> int:
    """What a process holds at most: atoms as given, as scaled and in panels; and Gram matrices."""
    # OMP adds 16 bits to each entry.
    grams = [(size + 2) * n_atoms**2 for size in (4, 8) if size * n_atoms**2 <= GRAM_BYTES]
    return 28 * n_atoms * n_features + sum(grams)


class CompiledMethod(threading.local):
    """Calls `kernel(problem, work, signals, more(), codes)`. Each thread has its own memory."""

    def __init__(self, kernel: Any, problem: Any, capacity: int, more: Callable[[], Any]) -> None:
        self.kernel, self.problem, self.more = kernel, problem, more()
        self.work = make_workspace(problem, capacity)
        self._rows, self._values, self._indices = 0, np.empty(0), np.empty(0, np.int32)

    def __call__(self, signals: np.ndarray) -> Codes:
        values, indices, starts, objectives, gaps = self.run(signals)
        in_use = values[: starts[-1]], indices[: starts[-1]], starts, objectives, gaps
        return Codes(*map(np.copy, in_use))

    def run(self, signals: np.ndarray) -> tuple[np.ndarray, ...]:
        """The arrays of `Codes`, too long, and valid only until the next call."""
        if self._rows != len(signals):
            self._resize(len(signals))
        flat = frozen(signals.astype(code_dtype(signals.dtype), copy=False).ravel())
        rows = (flat, _NO_FLOAT64, True) if flat.itemsize == 4 else (_NO_FLOAT32, flat, False)
        self.kernel(self.problem, self.work, rows, self.more, self._codes)
        return self._codes

    def _resize(self, rows: int) -> None:
        if (most := rows * self.work.capacity) > len(self._values):
            self._values, self._indices = np.empty(most), np.empty(most, np.int32)
        self._rows, starts = rows, np.zeros(rows + 1, np.int64)
        self._codes = self._values, self._indices, starts, np.empty(rows), np.empty(rows)


class Solver(ABC):
    """Gram matrices are made on first use in each process. They never travel with the object."""

    def __init__(self, atoms: np.ndarray, settings: CodingSettings) -> None:
        self.atoms, self.settings = atoms, settings
        self.n_atoms, self.n_features = atoms.shape
        # The most rows that are coded at a time, and the fewest that are worth a thread.
        widest = max(atoms.shape)
        most = min(max(256, _TILE_PRODUCTS // widest), TILE_VALUES // widest)
        least = max(48 if atoms.size >= LARGE else 8, _LEAST_PRODUCTS // self.n_atoms)
        self.tile, self.least_tile = max(1, most), max(1, min(most, least))
        self._problems: dict[tuple[type | None, bool], Problem] = {}
        self._kernels: dict[tuple[type, bool], CompiledMethod] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.atoms, self.settings)

    @abstractmethod
    def _methods(self, dtype: Any, n_rows: int = 0) -> list[Method]:
        """Ways to code signals, fastest first. `n_rows` counts all that are at hand, if known.

        The first is prepared here, or one thread would do it while the rest wait.
        """

    @abstractmethod
    def _masked_methods(self, dtype: Any) -> list[Method]:
        """The same for signals in which NaN marks a missing value."""

    @abstractmethod
    def _compile(self, problem: Problem) -> CompiledMethod: ...

    def solve(self, signals: Any, start: int = 0) -> Codes:
        """Code dense or CSR rows, of which the first is row `start` of the whole input."""
        methods = self._methods(code_dtype(signals.dtype))
        tiles = ((signals[t], start + t.start) for t in slices(signals.shape[0], self.tile))
        return Codes.stack([self._solve_tile(methods, tile) for tile in tiles])

    def solve_all(self, blocks: list[Rows]) -> Codes:
        """Code consecutive blocks that are in memory, on all of this process's threads."""
        n = sum(signals.shape[0] for signals, _ in blocks)
        with threads():
            solve = partial(self._solve_tile, self._methods(code_dtype(blocks[0][0].dtype), n))
            return Codes.stack(each(solve, self._shrinking_tiles(blocks, blocks[0][1] + n)))

    def prepare(self, dtype: np.dtype) -> None:
        """Make the Gram matrix now, on the threads that would otherwise wait for it."""
        self._methods(dtype)

    def tiles(self, n_rows: int, cores: int) -> list[slice]:
        """Equal tiles, as many for each thread."""
        count = padded(-(-n_rows // self.tile), cores) or 1
        return slices(n_rows, max(self.least_tile, -(-n_rows // count)))

    def solve_one(
        self, signal: np.ndarray, watch: Callable[[float, float], Any] | None = None
    ) -> np.ndarray:
        """The dense code. `watch(objective, gap)` is called after each round, here the only one."""
        codes = self.solve(signal[None])
        if watch:
            watch(codes.objectives.item(), codes.gaps.item())
        return self._dense_code(codes, code_dtype(signal.dtype))

    def _dense_code(self, codes: Codes, dtype: Any) -> np.ndarray:
        Tally.of(codes, self.settings.tol).report()
        return codes.array(self.n_atoms)[0].astype(dtype)

    def _shrinking_tiles(self, blocks: list[Rows], end: int) -> Iterator[Rows]:
        """Smaller towards the end, so that the threads finish together."""
        shares = 2 * process_threads()
        for signals, start in blocks:
            first = 0
            while first < signals.shape[0]:
                share = max(self.least_tile, (end - start - first) // shares)
                # Correlations are found six rows at a time.
                last = first + min(self.tile, padded(share, 6))
                yield signals[first:last], start + first
                first = last

    def _solve_tile(self, methods: list[Method], tile: Rows) -> Codes:
        signals, dtype = dense(tile[0]), code_dtype(tile[0].dtype)
        if is_ordinary(signals):
            codes = self._in_turn(methods, signals)
        else:
            codes = self._with_holes(methods, signals, tile[1])
        # Shares that sum to one do not scale with their signal.
        if dtype == np.float64 and not self.settings.sum_to_one:
            codes = self._with_faint_rows(codes, signals)
        return codes._replace(values=codes.values.astype(dtype, copy=False))

    def _with_faint_rows(self, codes: Codes, signals: np.ndarray) -> Codes:
        """Rows whose squares vanish pass for zeros, so they are coded again, magnified."""
        suspects = np.flatnonzero(codes.objectives <= self.n_features * SMALLEST**2)
        peaks = np.fmax.reduce(abs(signals[suspects]), axis=1)
        if not len(rows := suspects[(peaks > 0) & (peaks < SMALLEST)]):
            return codes
        found = self._magnified.solve(signals[rows] * _ZOOM)
        values, objectives = found.values / _ZOOM, found.objectives / _ZOOM / _ZOOM
        found = found._replace(values=values, objectives=objectives)
        return codes.replacing(rows, found, self.n_atoms)

    @cached_property
    def _magnified(self) -> Solver:
        """For signals times _ZOOM. A limit of LARGEST already leaves all their codes empty."""
        alpha, error = min(self.settings.alpha * _ZOOM, LARGEST), self.settings.max_error
        error = error and min(error * _ZOOM * _ZOOM, LARGEST)
        return type(self)(self.atoms, replace(self.settings, alpha=alpha, max_error=error))

    def _in_turn(self, methods: list[Method], signals: np.ndarray) -> Codes:
        """A row goes on to the next method until its gap is within tol."""
        codes = methods[0](signals)
        for method in methods[1:]:
            if not len(missed := codes.missed(self.settings.tol)):
                break
            codes = codes.replacing(missed, method(signals[missed]), self.n_atoms)
        return codes

    def _with_holes(self, methods: list[Method], signals: np.ndarray, start: int) -> Codes:
        invalid = invalid_rows(signals, start, self.settings)
        missing = np.isnan(signals)
        if self.settings.sum_to_one:  # With nothing seen, no code is better than another.
            invalid |= missing.all(axis=1)
        codes, in_part = Codes.skipped(len(signals)), missing.any(axis=1)
        masked_methods = self._masked_methods(code_dtype(signals.dtype))
        for ways, chosen in (methods, ~in_part), (masked_methods, in_part):
            if len(rows := np.flatnonzero(chosen & ~invalid)):
                codes = codes.replacing(rows, self._in_turn(ways, signals[rows]), self.n_atoms)
        return codes

    def _gram_fits(self, precision: type) -> bool:
        return np.dtype(precision).itemsize * self.n_atoms**2 <= GRAM_BYTES

    def _make_problem(self) -> Problem:
        return make_problem(self.atoms, self.settings)

    def _problem(self, precision: type | None = None, gram: bool = False) -> Problem:
        """With no precision, it holds just the scaled atoms, which the others share."""
        plain = self._problem() if precision else None
        with self._lock:
            if (precision, gram) not in self._problems:
                self._problems[precision, gram] = (
                    fill_room(with_room(plain, precision, gram)) if plain else self._make_problem()
                )
            return self._problems[precision, gram]

    def _compiled(self, precision: type, gram: bool = True) -> CompiledMethod:
        if (key := (precision, gram)) not in self._kernels:
            self._kernels.setdefault(key, self._compile(self._problem(*key)))
        return self._kernels[key]

    def _later(self, precision: type, gram: bool = True) -> Method:
        """`_compiled`, but prepared only if a row needs it."""
        return lambda signals: self._compiled(precision, gram)(signals)
