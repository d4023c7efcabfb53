"""Warm starts and predictions."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import data
from benchmarks.timing import median_seconds, side_by_side
from tests.deployments import Service

FLIGHTS = {"target": "late", "categorical": ["month", "hour"]}


def before_and_after(client, table):
    table = table.sample(fraction=1, shuffle=True, seed=0)
    return client.upload(table.head(round(len(table) / 1.05))), client.upload(table)


def refits(folder):
    with Service(folder) as service:
        client = service.client
        for name, table, job in [
            ("Flights", data.flights(), FLIGHTS),
            ("Reviews", data.reviews().drop("source"), {"target": "label"}),
        ]:
            before, after = before_and_after(client, table)
            parent = client.submit(before, **job).result()
            runs = [client.submit(after, **job, **start).wait() for start in ({}, {"warm_start": parent})]
            optimum = client.submit(after, **job, stop={"tolerance": 0}).wait().progress.loss
            # With the pass at step 0.
            cold, warm = (
                1 + next(p.epoch for p in run.history() if not p.estimated and p.loss <= optimum * (1 + 1e-6))
                for run in runs
            )
            print(
                f"{name}, 5% more rows, passes to a gap of 1e-6: "
                f"cold {cold:.0f}, warm {warm:.0f}: {warm / cold:.2f} (goal 0.5)"
            )
        before, after = before_and_after(client, data.frame_of(*data.fashion("train")))
        job = {
            "target": "y",
            "model": {"type": "mlp", "loss": "softmax"},
            "validation": client.upload(data.frame_of(*data.fashion("t10k"))),
        }
        parent = client.submit(before, **job).result()
        cold, warm = (
            [p for p in client.submit(after, **job, **start).wait().history() if p.validation_loss]
            for start in ({}, {"warm_start": parent})
        )
        best = min(cold, key=lambda point: point.validation_loss)
        reached = next((point.step for point in warm if point.validation_loss <= best.validation_loss), None)
        print(
            f"Network: cold is best at step {best.step} ({best.validation_loss:.4f}); "
            f"warm starts at {warm[0].validation_loss:.4f},"
        )
        print(
            f"  is best at {min(point.validation_loss for point in warm):.4f}, "
            f"and matches cold at step {reached} (goal: a third)\n"
        )


def predictions(folder):
    table, path = data.flights(), folder / "flights.csv"
    data.flights(times=10).write_csv(path)
    encoders = make_column_transformer(
        (StandardScaler(), data.FLIGHT_NUMBERS), (OneHotEncoder(handle_unknown="ignore"), data.FLIGHT_CATEGORIES)
    )
    pipeline = make_pipeline(encoders, LogisticRegression(solver="newton-cg", tol=1e-7)).fit(
        table.to_pandas(), table["late"]
    )

    def theirs():
        chances = pipeline.predict_proba(pd.read_csv(path, engine="pyarrow"))
        pd.DataFrame({"prediction": chances.argmax(axis=1), "0": chances[:, 0], "1": chances[:, 1]}).to_csv(
            folder / "theirs.csv", index=False
        )

    def quality(*_):
        ours, peer = (pd.read_csv(folder / name).iloc[:, 2] for name in ("ours.csv", "theirs.csv"))
        return f"probabilities differ by at most {np.abs(ours - peer).max():.0e}"

    with Service(folder) as service:
        model = service.client.submit(table, **FLIGHTS, model={"l2": 1 / len(table)}).result()
        side_by_side(
            "3.3M flights, CSV to CSV",
            3,
            partial(service.client.predict, model, path, to=folder / "ours.csv"),
            theirs,
            quality,
            turns=3,
        )
        one = partial(service.http.post, f"/v1/models/{model.id}/predict", json={"data": table.head(1).to_dicts()})
        assert one().is_success
        health, row = (1000 * median_seconds(call, 1000) for call in (partial(service.http.get, "/healthz"), one))
        print(f"One row: {row:.2f} ms, and /healthz {health:.2f} ms: {row / health:.1f}x (goal 2x)\n")
