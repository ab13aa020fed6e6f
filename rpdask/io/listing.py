"""Which files a source stands for, and their format. No file of data is passed over in silence."""

import re

from rpdask.io.location import Location
from rpdask.io.options import FORMATS

_BY_SUFFIX = {
    s: name
    for name, reader in FORMATS.items()
    for s in (name, *reader.suffixes)
    if not reader.markers
}
# As often notes or settings as data, so they do not make a folder of other files ambiguous.
_VAGUE_SUFFIXES = (".txt", ".json")
_NOTES = re.compile(
    r"readme|licen[cs]e|notice\b|changelog|citation\b|requirements|checksum|(md5|sha\d*)sum"
    r"|(changes|notes|meta|metadata|manifest|config|schema|info|stats)(\.[a-z]|$)",
    re.IGNORECASE,
)
# What follows the suffix of a file that was packed or split.
_PACKED = re.compile(r"gz|gzip|bz2|xz|zst|zstd|zip|lz4|snappy|br|7z|\d+")
# These keep deleted and superseded rows in their files, and list the present ones elsewhere.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def files_to_read(
    name: str, found: list[tuple[Location, list[Location]]], stated: str | None
) -> tuple[str, list[Location]]:
    """The format and the files. `found` has each path, folder or glob, with what it matches."""
    if stated is not None and stated not in FORMATS:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {stated!r}")
    places = [place for _, matches in found for place in matches]
    kind = stated or _folder_format(places[0])
    if kind == "zarr" or (kind is not None and FORMATS[kind].markers):
        return kind, places
    listed = [(source, _files(source, matches)) for source, matches in found]
    named = [source for source, files in listed if files == [source]]
    below = [file for source, files in listed if files != [source] for file in files]
    kind = stated or _one_format(name, named, below)
    if kind == "parquet":
        _refuse_parts_of_tables(below)
    if kind == "arrow":
        _refuse_caches(below)
    return kind, [
        file
        for source, files in listed
        for file in (files if files == [source] else _data_files(source, files, kind, stated))
    ]


def _folder_format(place: Location) -> str | None:
    if place.is_zarr():
        return "zarr"
    if place.suffix == ".zarr":
        raise ValueError(f"{place} is not a complete Zarr store: it has no metadata")
    names = set() if place.fs.isfile(place.path) else {at.basename for at in place.children()}
    marked = (name for name in FORMATS if any(map(names.issuperset, FORMATS[name].markers)))
    return next(marked, None)


def _files(source: Location, matches: list[Location]) -> list[Location]:
    """Each once, though a glob may match both a folder and its files."""
    if matches == [source]:
        return source.files()
    files = {
        file.path: file
        for match in matches
        for file in match.files()
        if file == match or not match.basename.startswith("_")
    }
    return list(files.values())


def _format_of(file: Location) -> str | None:
    _, *suffixes = file.basename.lower().split(".")
    inner, outer = ["", "", *suffixes][-2:]
    wrapped = _BY_SUFFIX.get(inner)
    return wrapped if wrapped and outer in FORMATS[wrapped].wrappers else _BY_SUFFIX.get(outer)


def _formats(files: list[Location]) -> list[str]:
    return sorted(set(filter(None, map(_format_of, files))))


def _one_format(name: str, named: list[Location], below: list[Location]) -> str:
    plain = [*named, *(file for file in below if file.suffix not in _VAGUE_SUFFIXES)]
    kinds = _formats(plain) or _formats(below)
    if len(kinds) != 1:
        problem = f"holds {' and '.join(kinds)} files" if kinds else "is in no known format"
        raise ValueError(f"{name} {problem}; set format to one of: {', '.join(kinds or FORMATS)}")
    return kinds[0]


def _data_files(
    source: Location, files: list[Location], kind: str, stated: str | None
) -> list[Location]:
    """The data in a folder or glob. A file in doubt is read only if the format is stated."""
    own = [file for file in files if _format_of(file) == kind]
    plain = [file for file in own if file.suffix not in _VAGUE_SUFFIXES]
    sure = plain or [file for file in own if not _NOTES.match(file.basename)] or own
    if not sure and stated:
        sure = [file for file in files if not _NOTES.match(file.basename)] or files
    if not sure:
        raise ValueError(f"{source} holds no {kind} files")
    paths, stems = {file.path for file in sure}, {_stem(file) for file in sure}
    series = set(map(_series, sure))
    for file in files:
        # A file with the stem of a data file describes it, or is a copy.
        if file.path in paths or _stem(file) in stems or not _may_be_data(file, kind, series):
            continue
        if not stated:
            raise ValueError(
                f"{file} may be one of the {kind} files beside it; set format to read it too, "
                "or leave it out with a glob"
            )
        paths.add(file.path)
    return [file for file in files if file.path in paths]


def _stem(file: Location) -> str:
    """Its path without suffixes. The number in part.0.parquet is none."""
    return re.sub(r"(\.[A-Za-z]\w*)+$", "", file.path)


def _series(file: Location) -> str:
    return re.sub(r"\d+", "0", _stem(file).rpartition("/")[2])


def _may_be_data(file: Location, kind: str, series: set[str]) -> bool:
    if _NOTES.match(file.basename) or file.basename.startswith("_"):
        return False
    if (own := _format_of(file)) is not None:
        return own == kind
    first, *suffixes = file.basename.lower().split(".")
    if suffixes and not _PACKED.fullmatch(suffixes[-1]):
        return False
    numbered = any(map(str.isdigit, first))
    is_in_series = (numbered and not suffixes) or _series(file) in series
    return is_in_series or kind in map(_BY_SUFFIX.get, suffixes)


def _refuse_parts_of_tables(files: list[Location]) -> None:
    folders = {re.sub(r"(/[^/]*=[^/]*)*/[^/]*$", "", file.path): file for file in files}
    for path, file in folders.items():
        folder = Location(file.fs, path, path)
        tables = [table for log, table in _TABLE_LOGS.items() if (folder / log).exists()]
        beside = folder.sibling("metadata").children() if folder.basename == "data" else ()
        tables += ["Iceberg" for at in beside if at.basename.endswith(".metadata.json")]
        if tables:
            remedy = "give the table's folder" if tables[0] == "Delta Lake" else "export the table"
            raise ValueError(
                f"{file} is part of a {tables[0]} table, whose files also hold deleted rows; "
                f"{remedy}, or list the files to read"
            )


def _refuse_caches(files: list[Location]) -> None:
    for file in files:
        if file.basename.startswith("cache-") and file.sibling("dataset_info.json").exists():
            raise ValueError(
                f"{file} is a cache of a Hugging Face data set, and may repeat its rows; "
                "give the data set's folder, or leave it out with a glob"
            )
