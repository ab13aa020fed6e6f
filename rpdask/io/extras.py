"""Optional libraries, and the command that installs a missing one."""

from importlib import import_module
from typing import Any

_EXTRAS = {
    "h5netcdf": "xarray",
    "h5py": "hdf5",
    "pandas": "tables",
    "pyarrow": "tables",
    "s3fs": "s3",
    "xarray": "xarray",
}


def require(*modules: str) -> Any:
    """Import the modules and return the last."""
    for module in modules:
        try:
            found = import_module(module)
        except ImportError as error:
            command = f"pip install 'rpdask[{_EXTRAS[module]}]'"
            raise ImportError(f"this format needs {module}: {command}") from error
    return found
