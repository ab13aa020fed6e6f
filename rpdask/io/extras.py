"""Optional libraries, and the readers that wait for their first use to import them."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

_EXTRAS = {
    "deltalake": "delta",
    "h5netcdf": "xarray",
    "h5py": "hdf5",
    "hdf5plugin": "hdf5",
    "lance": "lance",
    "pandas": "tables",
    "pyarrow": "tables",
    "rasterio": "raster",
    "rioxarray": "raster",
    "s3fs": "s3",
    "xarray": "xarray",
}


def require(*modules: str) -> Any:
    """Import the modules and return the last."""
    for module in modules:
        try:
            found = import_module(module)
        except ImportError as error:
            package = f"'rpdask[{_EXTRAS[module]}]'" if module in _EXTRAS else module
            raise ImportError(f"this format needs {module}: pip install {package}") from error
    return found


@dataclass(frozen=True)
class Reader:
    """How a format is read: by `read(files, options)` in a module below `rpdask.io`."""

    module: str
    libraries: tuple[str, ...] = ()
    # Besides the name of the format.
    suffixes: tuple[str, ...] = ()
    # Suffixes that may follow one of those, as in data.csv.gz.
    wrappers: tuple[str, ...] = ()
    # Whether the option `array` can choose among several.
    named_arrays: bool = False
    # For a format that is a whole folder: sets of names in it, any of which tells the format.
    markers: tuple[set[str], ...] = ()

    def load(self) -> Any:
        for library in self.libraries:
            require(library)
        return import_module(f"rpdask.io.{self.module}")
