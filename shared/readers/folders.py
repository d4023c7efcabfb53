"""Telling from the paths in a folder what kind of table it is, and which of its files hold no rows."""

import re
from collections.abc import Collection

from thalweg.shared.errors import Invalid

# The files of a Delta table's log that say which data files are current: commits and checkpoints.
DELTA_LOG_FILE = re.compile(
    r"(?P<root>(.*/)?)_delta_log/(?P<name>[0-9]{20}\.(json|checkpoint(\.[0-9]{10}\.[0-9]{10})?\.parquet))", re.DOTALL
)
_DELTA_LOG = re.compile(r"((.*/)?)_delta_log/", re.DOTALL)
# What Spark, Hadoop, Dask, S3 clients and macOS leave beside the data.
_MARKER = re.compile(
    r"(^|/)(_SUCCESS|_(committed|started)_[^/]*|_(common_)?metadata|\.DS_Store|\._[^/]*|[^/]*(\.crc|_\$folder\$))$"
    r"|(^|/)(_temporary|_spark_metadata|__MACOSX)/"
)
# These formats keep files of deleted and overwritten rows beside the current ones.
_UNREADABLE = {
    "an Iceberg": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$"),
    "a Hudi": re.compile(r"(^|/)\.hoodie(/|_partition_metadata)"),
}


def is_marker(place: str) -> bool:
    return bool(_MARKER.search(place))


def delta_roots(places: Collection[str]) -> tuple[str, ...]:
    """Return the folder of each Delta table among the paths. It is empty for the top folder, or else ends in `/`."""
    return tuple(sorted({match[1] for match in map(_DELTA_LOG.match, places) if match}))


def refuse_unreadable_tables(places: Collection[str]) -> None:
    """Raise an error if the paths belong to an Iceberg or Hudi table that has no Delta log as well."""
    roots = delta_roots(places)
    for kind, pattern in _UNREADABLE.items():
        if found := next((place for place in places if pattern.search(place) and not place.startswith(roots)), None):
            raise Invalid(
                "unknown_format",
                f"The folder is {kind} table, as it holds {found!r}. Its files may include deleted rows, so they "
                "cannot be read as they are. Export the table to Parquet or Delta.",
            )
