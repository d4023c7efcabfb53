import json
import sys
import uuid
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from thalweg.client import tables
from thalweg.client.connection import Connection
from thalweg.client.handles import Job, Model, path_of
from thalweg.shared.errors import Failed, Invalid
from thalweg.shared.settings import Settings
from thalweg.shared.spec.dataset import Dataset
from thalweg.shared.spec.progress import JobStatus, Worker


class FitWarning(UserWarning):
    """One of a job's warnings."""


class Client:
    """Talks to the service at `url` or THALWEG_URL; else to the one on the home folder, which it starts if need be."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        home: str | Path | None = None,
        retry_seconds: float = 60,
    ) -> None:
        self._connection = Connection(Settings.load(url=url, token=token, home=home), retry_seconds)
        self._call = self._connection.call

    @property
    def url(self) -> str:
        return self._connection.url

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fit(self, rows: Any = None, *, progress: bool | None = None, **fields: Any) -> Model:
        """Submit, wait, and give the model. Progress shows by default on a terminal and in a notebook."""
        if progress is None:
            progress = sys.stderr.isatty() or "ipykernel" in sys.modules
        job = self.submit(rows, **fields)
        model = job.result(progress=progress)
        for warning in job.reply.warnings:
            warnings.warn(warning.message, FitWarning, stacklevel=2)
        return model

    def submit(self, rows: Any = None, **fields: Any) -> Job:
        """`rows`: a dataset, a path, a frame, a dictionary of columns or a list of rows. `fields`: the job's."""
        if tables.is_inline(rows):
            fields["data"] = rows
        elif rows is not None:
            fields["dataset"] = rows if isinstance(rows, Dataset) else self.upload(rows, wait=False)
        if isinstance(fields.get("dataset"), Dataset):
            fields["dataset"] = fields["dataset"].id
        if isinstance(parent := fields.get("warm_start"), Model | str):
            fields["warm_start"] = {"model": parent if isinstance(parent, str) else parent.id}
        body = json.dumps(fields, default=tables.plain).encode()
        once = {"Idempotency-Key": uuid.uuid4().hex}  # so that trying again is safe
        return Job(self._connection, self._call("POST", "/v1/jobs", body=lambda: body, headers=once))

    def upload(self, rows: Any, *, wait: bool = True, **options: Any) -> Dataset:
        """A file, a folder of files or a frame. `options`: `name`, `expires_in`, and how to read a CSV file."""
        if not tables.is_path(rows):
            parquet = tables.as_parquet(rows)
            reply = self._call("POST", "/v1/datasets", params=options, body=lambda: parquet)
        elif (path := Path(rows).expanduser()).is_dir():
            reply = self._upload_folder(path, {"name": path.name} | options)
        elif path.is_file():
            reply = self._send_file("POST", "/v1/datasets", path, {"name": path.name} | options)
        else:
            raise Invalid("no_such_file", f"There is no file or folder {str(path)!r}.")
        dataset = Dataset.model_validate(reply)
        while wait and not dataset.ended:
            dataset = self.dataset(dataset.id, wait=30)
        if dataset.error:
            raise Failed(dataset.error.code, dataset.error.message)
        return dataset

    def _upload_folder(self, folder: Path, options: dict[str, Any]) -> Any:
        files = tables.files_in(folder)
        dataset = path_of("datasets", self._call("POST", "/v1/datasets", params=options | {"parts": True})["id"])
        for place, path in files.items():
            self._send_file("PUT", f"{dataset}/parts/{quote(place)}", path, {})
        return self._call("POST", f"{dataset}/complete")

    def _send_file(self, method: str, to: str, path: Path, options: dict[str, Any]) -> Any:
        length = {"Content-Length": str(path.stat().st_size)}
        return self._call(method, to, params=options, headers=length, body=partial(tables.chunks_of, path))

    def dataset(self, id: str, *, wait: float = 0) -> Dataset:
        return Dataset.model_validate(self._call("GET", path_of("datasets", id), params={"wait": wait}))

    def job(self, id: str) -> Job:
        return Job(self._connection, self._call("GET", path_of("jobs", id)))

    def model(self, id: str) -> Model:
        return Model(self._connection, self._call("GET", path_of("models", id)))

    def datasets(self) -> Iterator[Dataset]:
        """Newest first, like the other listings."""
        return map(Dataset.model_validate, self._all("datasets"))

    def jobs(self, status: JobStatus | None = None) -> Iterator[Job]:
        return (Job(self._connection, item) for item in self._all("jobs", status=status))

    def models(self) -> Iterator[Model]:
        return (Model(self._connection, item) for item in self._all("models"))

    def workers(self) -> Iterator[Worker]:
        return map(Worker.model_validate, self._all("workers"))

    def delete_dataset(self, id: str) -> None:
        self._call("DELETE", path_of("datasets", id))

    def _all(self, collection: str, **filters: str | None) -> Iterator[Any]:
        while True:
            page = self._call("GET", f"/v1/{collection}", params=filters)
            yield from page["items"]
            if not (cursor := page["next"]):
                return
            filters["cursor"] = cursor
