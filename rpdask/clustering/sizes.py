"""How large the parts of a fit are. Each follows from n, d and k, never from the cluster."""

from dataclasses import dataclass

# An array of at most this many values is read once and kept, so its pilot may look anywhere.
SMALL_VALUES = 2**26
# Rows of an array of at most this many values are searched whole, with no sketch.
UNSKETCHED_VALUES = 2**22
_PILOT_RUNS = 6


def seed_count(k: int) -> int:
    """The eps * k heavy buckets that start the search. Past 2048, clusters come from splits."""
    return min(k + (k + 1) // 2, 2048)


@dataclass(frozen=True)
class Sizes:
    n: int
    d: int
    k: int

    @property
    def width(self) -> int:
        """Columns of a sketch. k centres span fewer than k directions."""
        if self.d <= 128 or self.n * self.d <= UNSKETCHED_VALUES:
            return self.d
        return 64 if self.k <= 32 else 128

    @property
    def sample(self) -> int:
        """Rows that each of the sample's two priorities keeps."""
        k = self.k
        return max(2**15, min(1024 * k, 2**17), min(128 * k, 2**19), 16 * k)

    @property
    def pilot_rows(self) -> tuple[range, ...]:
        count = 2048 if self.width == self.d else min(max(2**22 // self.d, 256), 8192)
        if self.n * self.d <= SMALL_VALUES or self.n <= count:
            return (range(0, self.n, -(-self.n // count)),)
        run = count // _PILOT_RUNS
        starts = (i * (self.n - run) // (_PILOT_RUNS - 1) for i in range(_PILOT_RUNS))
        return tuple(range(start, start + run) for start in starts)
