"""Many small tasks as few larger ones, so that the scheduler's work does not grow with the blocks.

A folded task makes the same calls in the same order, so folding can follow the size of the
cluster without changing a result.
"""

from collections import Counter
from itertools import chain

from dask.core import toposort
from dask.task_spec import Task
from dask.typing import Key

from rpdask.graphs.internals import Graph

# Each thread keeps this many tasks at least, so that all finish at about the same time.
_TASKS_PER_THREAD = 32
# Two levels of a tree over blocks that are read in two steps. More would slow the progress bar,
# and make a retry dear.
_MOST_FOLDED = 160


def folded(graph: Graph, wanted: list[Key], threads: int) -> Graph:
    """A task takes in all that it alone needs, if that needs only constants in turn."""
    limit = min(len(graph) // (_TASKS_PER_THREAD * threads), _MOST_FOLDED)
    if limit < 2:
        return graph
    needs = {key: getattr(task, "dependencies", ()) for key, task in graph.items()}
    readers = Counter(chain(wanted, *needs.values()))
    # For each task that draws on no shared block, itself and all that leads to it.
    trees: dict[Key, list[Key]] = {}
    # Blocks that are kept on the workers are not in the graph.
    for key in toposort(graph, {key: [k for k in needs[key] if k in graph] for key in graph}):
        if type(graph[key]) is not Task:
            continue
        blocks = [block for block in needs[key] if isinstance(block, tuple)]
        is_own = all(block in trees and readers[block] == 1 for block in blocks)
        if is_own and sum(len(trees[block]) for block in blocks) < limit:
            trees[key] = [*chain.from_iterable(map(trees.pop, blocks)), key]
    for key, members in trees.items():
        if len(members) > 1:
            graph[key] = Task.fuse(*map(graph.pop, members), key=key)
    return graph
