"""Many small tasks as few, so that the scheduler's work does not grow with the blocks."""

from collections import Counter
from graphlib import TopologicalSorter
from itertools import chain

from dask.task_spec import Task
from dask.typing import Key

from rpdask.graphs.internals import Graph, fused, inputs_of

# Each thread keeps this many tasks at least, so that all finish at about the same time.
_TASKS_PER_THREAD = 32
# Two levels of a tree over blocks that are read in two steps. More would slow the progress bar,
# and make a retry dear.
_MOST_FOLDED = 160


def folded(graph: Graph, wanted: list[Key], threads: int) -> Graph:
    """A task takes in all that it alone needs, if that needs only constants in turn.

    It makes the same calls in the same order, so folding can follow the cluster's size without
    changing a result.
    """
    limit = min(len(graph) // (_TASKS_PER_THREAD * threads), _MOST_FOLDED)
    if limit < 2:
        return graph
    needs = {key: inputs_of(task) for key, task in graph.items()}
    readers = Counter(chain(wanted, *needs.values()))
    # For each task that draws on no shared block, itself and all that leads to it.
    trees: dict[Key, list[Key]] = {}
    for key in TopologicalSorter(needs).static_order():
        # Blocks that are kept on the workers are not in the graph.
        if type(graph.get(key)) is not Task:
            continue
        blocks = [block for block in needs[key] if isinstance(block, tuple)]
        is_own = all(block in trees and readers[block] == 1 for block in blocks)
        if is_own and sum(len(trees[block]) for block in blocks) < limit:
            trees[key] = [*chain.from_iterable(map(trees.pop, blocks)), key]
    for key, members in trees.items():
        if len(members) > 1:
            graph[key] = fused(key, *map(graph.pop, members))
    return graph
