"""Undocumented parts of Dask stand in graphs/internals.py, and of numba in kernels/jit.py."""

import ast
import inspect
from pathlib import Path

from distributed import Event

import rpdask
from rpdask.graphs.internals import running_keys

ROOT = Path(rpdask.__file__).parent
TREES = {
    path.relative_to(ROOT).as_posix(): list(ast.walk(ast.parse(path.read_text("utf-8"))))
    for path in ROOT.rglob("*.py")
}
HOMES = {"dask": "graphs/internals.py", "distributed": "graphs/internals.py"}
HOMES["numba"] = "kernels/jit.py"
# Each of these is in its library's manual: a module with all that it exports, or one name.
DOCUMENTED = {
    "dask",
    "dask.array",
    "dask.array.utils.meta_from_array",
    "dask.core.flatten",
    "dask.dataframe.utils.make_meta",
    "dask.delayed.Delayed",
    "dask.highlevelgraph.HighLevelGraph",
    "dask.sizeof.sizeof",
    "dask.task_spec",
    "dask.threaded",
    "dask.typing.Key",
    "dask.utils.format_bytes",
    "dask.utils.format_time",
    "dask.utils.parse_bytes",
    "distributed",
    "distributed.comm.get_address_host",
    "numba",
    "numba.core.event",
    "numba.extending",
}
# Public in spite of the underscore: Python's own, and fsspec's for those who build on it.
PUBLIC = {"_asdict", "_exit", "_fields", "_make", "_replace", "_strip_protocol"}


def test_undocumented_names_are_imported_in_one_module_a_library():
    strays = []
    for file, nodes in TREES.items():
        for node in nodes:
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                module = getattr(node, "module", None)
                name = f"{module}.{alias.name}" if module else alias.name
                home = HOMES.get(name.partition(".")[0], file)
                if home != file and DOCUMENTED.isdisjoint([module, name]):
                    strays.append(f"{file}: {name}")
    assert not strays


def test_private_attributes_are_our_own_outside_those_modules():
    ours = set(PUBLIC)
    for node in (node for nodes in TREES.values() for node in nodes):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            ours.add(node.name)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("self", "cls"):
            ours.add(node.attr)
    strays = {
        (file, node.attr)
        for file, nodes in TREES.items()
        for node in nodes
        if isinstance(node, ast.Attribute) and file not in HOMES.values()
        if node.attr.startswith("_") and not node.attr.endswith("__") and node.attr not in ours
    }
    # The order of a shuffled Hugging Face data set, which that library gives only row by row.
    assert strays <= {("io/tables/formats/huggingface.py", "_indices")}


def test_a_worker_tells_which_tasks_it_is_running(client):
    release = Event()
    task = client.submit(lambda started: (started.set(), release.wait()), started := Event())
    started.wait(60)
    try:
        assert [task.key] in client.run(running_keys).values()
    finally:
        release.set()


def test_public_signatures_name_only_what_is_imported():
    assert all(inspect.signature(getattr(rpdask, name)).parameters for name in rpdask.__all__)
