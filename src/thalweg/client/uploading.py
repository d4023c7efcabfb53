"""From a caller's file, folder or frame to a dataset."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from thalweg.client import tables
from thalweg.client.connection import Connection
from thalweg.client.handles import path_of
from thalweg.shared import loans
from thalweg.shared.errors import Conflict, Invalid
from thalweg.shared.spec.dataset import Dataset

_LEAST_WORTH_LENDING = 2**23


def upload(connection: Connection, rows: Any, options: dict[str, Any], may_wait: bool) -> Dataset:
    """Either way, the caller's files are its own again on return. `may_wait` allows that to be once they are read."""
    if not tables.is_path(rows):
        body = partial(tables.arrow_stream, tables.as_arrow(rows))
        return Dataset.model_validate(connection.call("POST", "/v1/datasets", params=options, body=body))
    path = Path(rows).expanduser()
    if not (path.is_dir() or path.is_file()):
        raise Invalid("no_such_file", f"There is no file or folder {str(path)!r}.")
    options, has_lent = {"name": path.name} | options, False

    def hand_over(method: str, to: str, file: Path, options: dict[str, Any]) -> Any:
        nonlocal has_lent
        if may_wait and connection.home and file.stat().st_size >= _LEAST_WORTH_LENDING:
            with contextlib.suppress(Conflict, OSError), loans.lending(connection.home, file) as loan:
                reply, has_lent = connection.call(method, to, params=options | {"loan": loan}), True
                return reply
        return send_file(connection, method, to, file, options)

    if path.is_file():
        reply = hand_over("POST", "/v1/datasets", path, options)
    else:
        files = tables.files_in(path)
        whole = path_of("datasets", connection.call("POST", "/v1/datasets", params=options | {"parts": True})["id"])
        for place, file in files.items():
            hand_over("PUT", f"{whole}/parts/{quote(place)}", file, {})
        reply = connection.call("POST", f"{whole}/complete")
    dataset = Dataset.model_validate(reply)
    return once_ended(connection, dataset) if has_lent else dataset


def send_file(connection: Connection, method: str, to: str, file: Path, options: dict[str, Any]) -> Any:
    length = {"Content-Length": str(file.stat().st_size)}
    return connection.call(method, to, params=options, headers=length, body=partial(tables.chunks_of, file))


def once_ended(connection: Connection, dataset: Dataset) -> Dataset:
    while not dataset.ended:
        dataset = Dataset.model_validate(connection.call("GET", path_of("datasets", dataset.id), params={"wait": 30}))
    return dataset
