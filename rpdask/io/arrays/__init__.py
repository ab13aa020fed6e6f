"""Arrays, in memory and in files. The command line imports this, so heavy imports wait."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rpdask.io.extras import Reader

if TYPE_CHECKING:
    from rpdask.io.dataset import Dataset
    from rpdask.io.options import ReadOptions

FORMATS = {
    "zarr": Reader("zarr.stores", wrappers=("zip",), named_arrays=True),
    "npy": Reader("arrays.npy"),
    "npz": Reader("arrays.npy", named_arrays=True),
    "hdf5": Reader("arrays.hdf5", ("h5py",), ("h5", "hdf", "h5ad"), named_arrays=True),
    "netcdf": Reader(
        "arrays.labelled.netcdf", ("h5netcdf", "h5py", "xarray"), ("nc", "nc4"), named_arrays=True
    ),
    "safetensors": Reader("arrays.safetensors", named_arrays=True),
    "geotiff": Reader("arrays.labelled.geotiff", ("rasterio", "rioxarray"), ("tif", "tiff")),
    "mat": Reader("arrays.tinyblas"),
    **dict.fromkeys(("fvecs", "bvecs", "ivecs", "fbin", "u8bin", "i8bin"), Reader("arrays.vecs")),
}
# The classes of safetensors, which name no package.
_OPEN_FILES = ("safe_open", "PySafeSlice")


def from_object(source: Any, packages: set[str], options: ReadOptions) -> Dataset:
    """Anything that is neither a path nor a table. `packages` define its class and its bases."""
    import dask.array as da

    from rpdask.io.arrays import in_memory
    from rpdask.io.arrays.groups import feature_axis
    from rpdask.io.dataset import Dataset

    if "zarr" in packages:
        return Reader("zarr.stores").load().from_node(source, options)
    if "h5py" in packages:
        return Reader("arrays.hdf5").load().from_node(source, options)
    if "xarray" in packages:
        return Reader("arrays.labelled.variables").load().from_xarray(source, options)
    if "anndata" in packages and hasattr(source, "obs"):
        return Reader("arrays.annotated").load().from_anndata(source, options)
    if "anndata" in packages and hasattr(source, "to_memory"):
        source = source.to_memory()  # A backed sparse matrix has no reader but its own.
    if isinstance(source, Mapping) and "scipy" not in packages:  # A DOK matrix is a dict.
        raise ValueError(f"X is a {type(source).__name__} of arrays; pass one of them, or its file")
    if packages & {"rasterio", "h5netcdf"} or type(source).__name__ in _OPEN_FILES:
        raise ValueError(f"X is in an open file ({type(source).__name__}); pass its path")
    options.refuse_array("X")
    if "torch" in packages:
        source = Reader("arrays.tensors").load().as_array(source)
    if isinstance(source, da.Array):
        return Dataset(in_memory.from_dask(source, feature_axis(options)))
    if "dask" in packages:
        raise ValueError(f"X is a {type(source).__name__} of Dask; pass a Dask array or data frame")
    if in_memory.is_sparse(source):
        return Dataset(in_memory.from_sparse(source), in_memory=True)
    return Dataset(in_memory.from_numpy(source, feature_axis(options)), in_memory=True)
