"""Keywords and typical texts for each cluster, from a bounded sample of a column of text."""

from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.array as da
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rpdask.graphs.blocks import map_rows, tree_reduce
from rpdask.graphs.run import compute
from rpdask.io.dataset import Dataset
from rpdask.results.profiles import farthest

if TYPE_CHECKING:
    import pyarrow as pa

KEYWORDS = 8
TYPICAL_TEXTS = 3
WORST_TEXTS = 15
# The heaviest clusters are described, as many as a report has room for.
MOST_DESCRIBED = 10_000
# Only the start of a text is read for words, or shown.
LONGEST = 400

# One character is sampled for this many values of the rows, so that the words cost little time.
_VALUES_PER_CHARACTER = 48
# The least and the most characters of all samples together, and of one cluster's.
_ALL_CHARACTERS = 800_000, 16_000_000
_CLUSTER_CHARACTERS = 2000, 50_000
# Of the texts nearest a centre, from which the typical ones are taken.
_NEAREST_CHARACTERS = 900
# What a row costs beside its text, so that short texts cannot make a sample long.
_ROW_CHARACTERS = 16
# Two texts that share more of their words are not both typical.
_ALIKE = 0.5
# A keyword is in at least this many times the share of texts that it is in elsewhere.
_LEAST_LIFT = 2
# A way of phrasing can set a cluster apart too, but these English words name no topic.
_FUNCTION_WORDS = (
    "about|all|also|an|and|any|are|as|at|be|been|but|by|can|could|did|do|does|etc|for|from|had|has|"
    "have|he|her|his|how|if|in|into|is|it|its|me|my|of|on|or|our|she|so|some|such|than|that|the|"
    "their|them|then|there|these|they|this|those|to|via|was|we|were|what|when|which|who|will|with|"
    "would|you|your"
)
# 2^32 over the golden ratio: its multiples spread any run of row numbers evenly.
_SCATTER = np.uint32(0x9E3779B9)


@dataclass(frozen=True)
class Texts:
    described: np.ndarray = field(metadata={"dimensions": ("described",)})
    # The most telling first, with a space between them.
    keywords: np.ndarray = field(metadata={"dimensions": ("described",)})
    # Nearest the centre first, and padded with "".
    typical_texts: np.ndarray = field(metadata={"dimensions": ("described", "typical")})
    # Of the first `worst_rows`.
    worst_texts: np.ndarray = field(metadata={"dimensions": ("worst_text",)})


class _Budget(NamedTuple):
    # By label, with a last False for the label -1.
    is_described: np.ndarray
    characters: int


def cluster_texts(
    dataset: Dataset, labels: da.Array, distances: da.Array, masses: np.ndarray
) -> da.Array | None:
    """A lazy 0-d array that holds `Texts`; None without a column of text."""
    if dataset.texts is None:
        return None
    is_described = np.zeros(len(masses) + 1, bool)
    is_described[np.argsort(-masses, kind="stable")[:MOST_DESCRIBED]] = True
    characters = np.clip(dataset.rows.size // _VALUES_PER_CHARACTER, *_ALL_CHARACTERS)
    budget = _Budget(is_described, np.clip(characters // len(masses), *_CLUSTER_CHARACTERS))
    # The labels are cut to fit the texts as they are read, so that no text is copied or sent.
    sizes = tuple(filter(None, dataset.texts.sizes))
    labels, distances = (each.rechunk((sizes,), method="tasks") for each in (labels, distances))
    texts, sample = dataset.texts.blocks(sizes), partial(_of_block, budget)
    partials = map_rows("rpdask-texts", sample, labels[:, None], distances, texts)
    return tree_reduce("rpdask-texts", partials, partial(_merged, budget), _finished, budget)


def named_texts(dataset: Dataset, rows: ArrayLike) -> dict[str, str]:
    """The texts of a few rows by row number, for JSON. Only the blocks that hold them are read."""
    sizes, wanted = dataset.rows.chunks[0], np.unique(rows)
    if dataset.texts is None or not len(wanted):
        return {}
    positions = da.empty((sum(sizes), 1), chunks=(sizes, 1), dtype=bool)
    found = map_rows("rpdask-texts", _take, positions, dataset.texts.blocks(sizes), wanted)
    blocks = np.unique(np.searchsorted(np.cumsum(sizes), wanted, "right"))
    (texts,) = compute("texts", tree_reduce("rpdask-texts", found, np.concatenate, only=blocks))
    return dict(zip(map(str, wanted), texts.item(), strict=True))


def _take(start: int, _: Any, block: pa.Table, wanted: np.ndarray) -> np.ndarray:
    own = wanted[(wanted >= start) & (wanted < start + len(block))]
    return np.array(list(map(_shown, _texts(block).take(own - start).to_pylist())), object)


def _texts(block: pa.Table) -> pa.ChunkedArray:
    return block.column(0).cast("large_string").fill_null("")


def _shown(text: str) -> str:
    return " ".join(text[:LONGEST].split()) + "…" * (len(text) > LONGEST)


def _of_block(
    budget: _Budget, start: int, labels: np.ndarray, distances: np.ndarray, block: pa.Table
) -> pa.Table:
    import pyarrow as pa
    import pyarrow.compute as pc

    rows = np.arange(start, start + len(block), dtype=np.uint64)
    columns = {"row": rows, "label": labels[:, 0], "distance": distances, "text": _texts(block)}
    chosen = _merged(budget, [pa.table(columns)])
    # One more than is shown, to tell that a text goes on.
    starts = pc.utf8_slice_codeunits(chosen["text"], 0, LONGEST + 1)
    return chosen.drop_columns("text").append_column("text", starts)


def _merged(budget: _Budget, partials: list[pa.Table]) -> pa.Table:
    """In row order, so that ties and the sample do not depend on the blocks."""
    import pyarrow as pa

    table = pa.concat_tables(partials)
    is_chosen = np.zeros(len(table), bool)
    is_chosen[np.concatenate(_choices(table, budget))] = True
    return table.filter(is_chosen)


def _choices(table: pa.Table, budget: _Budget) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions of each cluster's random sample, of its nearest rows, and of the worst rows."""
    import pyarrow.compute as pc

    rows, labels, distances = (table[name].to_numpy() for name in ("row", "label", "distance"))
    lengths = pc.binary_length(table["text"]).to_numpy().clip(max=LONGEST)
    usable = np.flatnonzero(budget.is_described[labels] & (lengths > 0))
    # One sort orders by label and a key of 32 bits. Floats of one sign order as their bits do.
    high = labels.astype(np.int64) << 32

    def first_by(keys: np.ndarray, characters: int) -> np.ndarray:
        order = usable[np.argsort(high[usable] | keys[usable], kind="stable")]
        costs = lengths[order] + _ROW_CHARACTERS
        before = np.cumsum(costs) - costs
        starts = np.maximum.accumulate(before * (np.diff(high[order], prepend=-1) != 0))
        return order[before - starts < characters]

    return (
        first_by(rows.astype(np.uint32) * _SCATTER, budget.characters),
        first_by(np.abs(distances, dtype=np.float32).view(np.uint32), _NEAREST_CHARACTERS),
        farthest(distances, WORST_TEXTS),
    )


def _finished(table: pa.Table, budget: _Budget) -> Texts:
    sample, _, worst = _choices(table, budget)
    labels, texts = table["label"].to_numpy(), table["text"].combine_chunks()
    described, groups = np.unique(labels[sample], return_inverse=True)
    # The sample comes after the nearest texts, which may all be copies of one.
    order = np.lexsort((table["distance"].to_numpy(), labels))
    starts, stops = (np.searchsorted(labels[order], described, side) for side in ("left", "right"))
    typical = np.full((len(described), TYPICAL_TEXTS), "", object)
    for own, start, stop in zip(typical, starts, stops, strict=True):
        chosen = _distinct(texts, order[start:stop])
        own[: len(chosen)] = chosen
    keywords = _keywords(texts.take(sample), groups, len(described))
    worst_texts = list(map(_shown, texts.take(worst).to_pylist()))
    return Texts(described, np.array(keywords, object), typical, np.array(worst_texts, object))


def _distinct(texts: pa.Array, order: np.ndarray) -> list[str]:
    chosen: dict[str, set[str]] = {}
    for position in order.tolist():
        text = texts[position].as_py()
        words = set(text.lower().split())
        if words and all(len(words & w) <= _ALIKE * len(words | w) for w in chosen.values()):
            chosen[text] = words
            if len(chosen) == TYPICAL_TEXTS:
                break
    return list(map(_shown, chosen))


def _keywords(texts: pa.Array, groups: np.ndarray, count: int) -> list[str]:
    """For each group, the words that many of its texts hold and few of the others'."""
    holds, words = _word_table(texts)
    sizes = np.bincount(groups, minlength=count)
    places = groups, np.arange(len(groups))
    members = sparse.coo_array((np.ones(len(groups)), places), (count, len(groups)))
    found = (members @ holds).tocoo()
    inside = found.data / sizes[found.row]
    # One more text with the word and one without, since a sample misses rare words.
    outside = (holds.sum(axis=0)[found.col] - found.data + 1) / (len(groups) - sizes[found.row] + 2)
    scores = inside * np.log(inside / outside)
    # One text is no evidence, unless the cluster has hardly more.
    is_telling = (inside >= _LEAST_LIFT * outside) & ((found.data > 1) | (sizes[found.row] < 3))
    order = np.flatnonzero(is_telling)[np.lexsort((-scores[is_telling], found.row[is_telling]))]
    bounds = np.searchsorted(found.row[order], np.arange(count + 1))
    return [
        " ".join(words.take(found.col[order[start:stop][:KEYWORDS]]).to_pylist())
        for start, stop in pairwise(bounds)
    ]


def _word_table(texts: pa.Array) -> tuple[Any, pa.Array]:
    """Which texts hold which words, as a sparse matrix of ones, and the words."""
    import pyarrow.compute as pc

    # Chinese and Japanese have no spaces, and most of their words have two characters.
    spaced = pc.replace_substring_regex(pc.utf8_lower(texts), r"\p{Han}{2}", r" \0 ")
    # Patterns are slow, so they see each distinct run between spaces once.
    in_texts, runs = _counted(pc.utf8_split_whitespace(spaced))
    in_runs, words = _counted(pc.split_pattern_regex(runs, r"[^\pL\pM\pN]+"))
    is_word = pc.and_not(
        pc.match_substring_regex(words, r"\pL.|.\pL"),
        pc.match_substring_regex(words, f"^({_FUNCTION_WORDS})$"),
    ).to_numpy(zero_copy_only=False)
    return (in_texts @ in_runs[:, is_word]).sign(), words.filter(is_word)


def _counted(lists: pa.Array) -> tuple[Any, pa.Array]:
    """A sparse matrix of lists by the distinct strings in them, and those strings."""
    coded = lists.flatten().dictionary_encode()
    parts = np.ones(len(coded)), coded.indices.to_numpy(), lists.offsets.to_numpy()
    return sparse.csr_array(parts, (len(lists), len(coded.dictionary))), coded.dictionary
