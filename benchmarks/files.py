"""Files in and out: ingestion, batch prediction and exports."""

import gzip
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import data
from benchmarks.timing import Contender, race
from benchmarks.ways import warm_service


def _write_gzip(frame, path):
    path.write_bytes(gzip.compress(frame.write_csv().encode(), 1))


def _write_libsvm(frame, path):
    dump_svmlight_file(frame.drop("y").to_numpy(), frame["y"].to_numpy(), str(path))


# Each format's writer, its fastest reader, and its largest size here.
FORMATS = {
    "csv": (pl.DataFrame.write_csv, pl.read_csv, 3_000_000),
    "csv.gz": (_write_gzip, pl.read_csv, 3_000_000),
    "parquet": (pl.DataFrame.write_parquet, pl.read_parquet, 3_000_000),
    "arrow": (pl.DataFrame.write_ipc, pl.read_ipc, 3_000_000),
    "jsonl": (pl.DataFrame.write_ndjson, pl.read_ndjson, 3_000_000),
    "libsvm": (_write_libsvm, load_svmlight_file, 100_000),
    "json": (pl.DataFrame.write_json, pl.read_json, 100_000),
    "xlsx": (pl.DataFrame.write_excel, pl.read_excel, 100_000),
}


def ingestion(folder):
    tables = {size: data.mixed(rows, "logistic", levels=(3, 12, 40)) for size, rows in data.SIZES.items()}
    with warm_service(folder) as service:
        for format, (write, read, most_rows) in FORMATS.items():
            for size, frame in tables.items():
                if len(frame) > most_rows:
                    continue
                write(frame, path := folder / f"t.{format}")
                assert service.client.upload(path).rows == len(frame)
                peer = Contender("scikit-learn" if format == "libsvm" else "Polars", partial(read, path))
                yield race(
                    f"{format}, {size}",
                    None,
                    service.every_way("upload", path),
                    peer,
                    2 if len(frame) > 10**6 else None,
                )
                service.forget_datasets()


def predictions(folder):
    flights, ours, theirs = data.flights(), folder / "ours.csv", folder / "theirs.csv"
    encoders = make_column_transformer(
        (StandardScaler(), data.FLIGHT_NUMBERS), (OneHotEncoder(handle_unknown="ignore"), data.FLIGHT_CATEGORIES)
    )
    pipeline = make_pipeline(encoders, LogisticRegression(solver="newton-cg", tol=1e-7))
    pipeline.fit(flights.to_pandas(), flights["y"])

    def by_pipeline(path):
        chances = pipeline.predict_proba(pd.read_csv(path, engine="pyarrow"))
        pl.DataFrame({"prediction": chances.argmax(axis=1), "0": chances[:, 0], "1": chances[:, 1]}).write_csv(theirs)

    def difference(_):
        return f"{np.abs(pl.read_csv(ours)[:, 2].to_numpy() - pl.read_csv(theirs)[:, 2].to_numpy()).max():.0e}"

    with warm_service(folder) as service:
        job = {"target": "y", "categorical": ["month", "hour"], "model": {"l2": 1 / len(flights)}}
        model = service.client.submit(flights, **job).result()
        for size, rows in {"1k": flights.head(1000), "100k": flights.head(100_000), "3.3M": data.flights(10)}.items():
            path = data.saved(rows, folder / "t.csv")
            ways = service.every_way("predict", model.id, path, ours, quality=difference)
            peer = Contender("scikit-learn", partial(by_pipeline, path))
            yield race(f"Flights, {size}", None, ways, peer, 3 if len(rows) > 10**6 else None)


def exports(folder):
    """These depend on the model's size, and not on the rows."""
    with warm_service(folder) as service:
        for name, levels in {"66 coefficients": (3, 12, 40), "100,000 levels": (24, 100_000)}.items():
            frame = data.mixed(2_000_000, "logistic", levels=levels)
            model = service.client.submit(frame, target="y", categorical=frame.columns[-len(levels) :]).result()
            for format in ("json", "safetensors", "onnx", "sql", "csv"):
                yield race(f"{format}, {name}", None, service.every_way("export", model.id, folder / f"model.{format}"))
