"""Finding the current files of a Delta table.

The `deltalake` library replays a copy of the log, and sees no other file. The paths in the log are only looked up among
the uploaded parts, so a log cannot cause anything else to be read.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from thalweg.shared.errors import Invalid, listing
from thalweg.shared.limits import enforce
from thalweg.shared.readers.folders import DELTA_LOG_FILE

# With these features a data file still reads as plain Parquet, unless the checks below find them in use.
_KNOWN_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
_EXPORT = "Export the table to Parquet."


def current_files(root: str, files: dict[str, Path], scratch: Path) -> dict[str, dict[str, pa.Scalar]]:
    """Return the place of each file in the latest version of the table at `root`, with its partition values."""
    from deltalake import DeltaTable  # slow to import
    from deltalake.exceptions import DeltaError

    where = f"{root}_delta_log"
    with tempfile.TemporaryDirectory(dir=scratch, prefix="delta-") as copy:
        partly_deleted = _copy_log(root, files, Path(copy, "_delta_log"))
        try:
            table = DeltaTable(copy)
            metadata, features = table.metadata(), set(table.protocol().reader_features or ())
            if unknown := features - _KNOWN_FEATURES:
                raise _unsupported(where, f"the features {listing(sorted(unknown))}")
            if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
                raise _unsupported(where, "column mapping")
            added = pa.table(table.get_add_actions(flatten=True))
        except (DeltaError, OSError, ValueError) as error:
            reason = str(error).replace(copy, "").strip().partition("\n")[0]
            message = f"{where}: The Delta log is damaged or incomplete, or needs a V2 checkpoint: {reason}"
            raise Invalid("damaged_file", message) from None
    current = {}
    for row, path in enumerate(map(unquote, added["path"].to_pylist())):
        if path in partly_deleted:
            raise _unsupported(
                where, "deletion vectors", "Run `REORG TABLE ... APPLY (PURGE)`, or export it to Parquet."
            )
        if root + path not in files:
            message = f"{where}: The Delta log names the file {path!r}, which is not among the uploaded files."
            raise Invalid("missing_part", message)
        current[root + path] = {name: added[f"partition.{name}"][row] for name in metadata.partition_columns}
    return current


def _unsupported(where: str, what: str, fix: str = _EXPORT) -> Invalid:
    return Invalid("unknown_format", f"{where}: The Delta table uses {what}, which cannot be read. {fix}")


def _copy_log(root: str, files: dict[str, Path], folder: Path) -> set[str]:
    """Copy the log's commits and checkpoints to `folder`. Return the paths of the files that have deletion vectors."""
    folder.mkdir()
    partly_deleted = set()
    for place, path in files.items():
        if not ((match := DELTA_LOG_FILE.fullmatch(place)) and match["root"] == root):
            continue
        has_sidecars = False
        try:
            for action in _actions(path, is_commit=place.endswith(".json")):
                has_sidecars = has_sidecars or action.get("sidecar") is not None
                if (added := action.get("add")) and (added.get("deletionVector") or {}).get("storageType"):
                    partly_deleted.add(unquote(added["path"]))
        except (pa.ArrowException, OSError, ValueError, TypeError, AttributeError, KeyError, RecursionError):
            raise Invalid("damaged_file", f"{place}: This file of the Delta log is damaged or cut short.") from None
        # The library would open a sidecar at whatever path is given. Without the checkpoint, it replays the commits.
        if not has_sidecars:
            shutil.copyfile(path, folder / match["name"])
        elif place.endswith(".json"):
            raise Invalid("damaged_file", f"{place}: A commit in a Delta log cannot name a sidecar.")
    return partly_deleted


def _actions(path: Path, is_commit: bool) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet  # slow to import

    enforce("document_size", path.stat().st_size, "A file of the Delta log is too large", _EXPORT)
    if is_commit:
        with path.open("rb") as lines:
            yield from (json.loads(line) for line in lines if line.strip())
        return
    with pyarrow.parquet.ParquetFile(path) as file:
        for batch in file.iter_batches(columns=["add.path", "add.deletionVector", "sidecar"]):
            yield from batch.to_pylist()
