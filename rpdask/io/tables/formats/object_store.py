"""Lance and Delta Lake reach storage through the Rust library object_store, and not fsspec."""

from rpdask.io.location import Location

_FROM_S3FS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "endpoint_url": "aws_endpoint",
    "region_name": "aws_region",
    "anon": "aws_skip_signature",
}


def address(folder: Location) -> tuple[str, dict[str, str] | None]:
    """The URL and the options. Those of s3fs are renamed, and others are passed as they are."""
    if folder.local:
        return folder.path, None
    url, given = folder.fs.unstrip_protocol(folder.path), folder.fs.storage_options
    given = {**given.get("client_kwargs", {}), **given, "use_listings_cache": None}
    names = _FROM_S3FS if url.startswith("s3") else {}
    options = {
        names.get(name, name): str(value).lower() if isinstance(value, bool) else value
        for name, value in given.items()
        if isinstance(value, str | bool)
    }
    if options.get("aws_endpoint", "").startswith("http:"):
        options["allow_http"] = "true"
    return url, options
