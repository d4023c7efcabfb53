"""Folders and files as other programs write them, through a real service."""

import gzip
import json
import subprocess
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.deployments import THALWEG, environment
from tests.tables import fitted
from thalweg import Failed, Invalid


def line(slope, rows=20):
    x = np.arange(rows, dtype=float)
    return pd.DataFrame({"x": x, "y": slope * x})


def sent_in_parts(http, parts):
    """Return the dataset's reply once it has been read."""
    dataset = "/v1/datasets/" + http.post("/v1/datasets?parts=true").json()["id"]
    for place, content in parts.items():
        assert http.put(f"{dataset}/parts/{quote(place)}", content=content).status_code == 204
    http.post(f"{dataset}/complete")
    return http.get(f"{dataset}?wait=60").json()


def commit(table, *actions):
    log = table / "_delta_log"
    (log / f"{len(list(log.glob('*.json'))):020}.json").write_text("\n".join(map(json.dumps, actions)))


def added(table):
    actions = map(json.loads, (table / "_delta_log" / f"{0:020}.json").read_text().splitlines())
    return next(action["add"] for action in actions if "add" in action)


@pytest.fixture
def delta(tmp_path):
    write_deltalake(tmp_path / "delta", line(-5))
    write_deltalake(tmp_path / "delta", line(2), mode="overwrite")
    return tmp_path / "delta"


def test_a_delta_table_gives_only_its_current_rows(client, http, delta):
    model = fitted(client, delta, target="y")[1]
    assert (model.rows, model.coefficients["x"]) == (20, pytest.approx(2, rel=1e-3))
    files = [path for path in delta.rglob("*") if path.is_file()]
    assert sent_in_parts(http, {str(path.relative_to(delta.parent)): path.read_bytes() for path in files})["rows"] == 20


def test_a_partitioned_delta_table_whose_log_starts_at_a_checkpoint(client, tmp_path):
    levels = ["a b", "50%", "x/y=z", "%41", None]
    write_deltalake(table := tmp_path / "delta", line(2).assign(g=levels * 4, n=[1, 2] * 10), partition_by=["g", "n"])
    DeltaTable(table).delete("x >= 15")
    DeltaTable(table).create_checkpoint()
    write_deltalake(table, line(2, 1).assign(g="new", n=3), mode="append")
    (table / "_delta_log" / f"{0:020}.json").unlink()
    dataset = client.upload(table)
    columns = {column.name: column for column in dataset.columns}
    assert (dataset.rows, columns["x"].max, columns["n"].max, columns["g"].missing) == (16, 14, 3, 3)
    assert set(columns["g"].values) == {*levels[:4], "new"}


@pytest.mark.parametrize("form", ["{}/other.parquet", "file://{}/other.parquet", "../other.parquet"])
def test_a_delta_log_cannot_name_a_file_that_was_not_uploaded(client, delta, form):
    line(1).to_parquet(delta.parent / "other.parquet")
    commit(delta, {"add": added(delta) | {"path": form.format(delta.parent)}})
    with pytest.raises(Failed, match=r"other\.parquet', which is not among the uploaded files"):
        client.upload(delta)


def test_a_checkpoint_with_sidecars_is_passed_over(client, delta):
    sidecar = {"path": str(delta.parent / "absent.parquet"), "sizeInBytes": 1, "modificationTime": 1}
    pd.DataFrame({"sidecar": [sidecar]}).to_parquet(delta / "_delta_log" / f"{1:020}.checkpoint.parquet")
    assert client.upload(delta).rows == 20


def test_deletion_vectors_are_refused_once_a_file_has_one(client, delta):
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    commit(delta, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    assert client.upload(delta).rows == 20
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "sizeInBytes": 36, "cardinality": 2}
    commit(delta, {"add": added(delta) | {"deletionVector": vector}})
    with pytest.raises(Failed, match="uses deletion vectors"):
        client.upload(delta)


def test_column_mapping_is_refused(client, tmp_path):
    write_deltalake(tmp_path / "delta", line(2), configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(Failed, match="uses column mapping"):
        client.upload(tmp_path / "delta")


@pytest.mark.parametrize("damage", ["gap", "no start", "cut", "no commits"])
def test_a_damaged_delta_log_is_refused(client, delta, damage):
    write_deltalake(delta, line(2), mode="append")
    commits = sorted((delta / "_delta_log").glob("*.json"))
    if damage == "cut":
        commits[2].write_bytes(commits[2].read_bytes()[:-9])
    for path in {"gap": commits[1:2], "no start": commits[:1], "no commits": commits}.get(damage, []):
        path.rename(path.with_suffix(".old"))
    with pytest.raises(Failed, match="Delta log is damaged"):
        client.upload(delta)


@pytest.mark.parametrize(
    ("name", "sign"), [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")]
)
def test_iceberg_and_hudi_tables_are_refused_by_name(client, http, tmp_path, name, sign):
    parts = {"data/0.parquet": line(2).to_parquet(), sign: b"{}"}
    for place, content in parts.items():
        (tmp_path / place).parent.mkdir()
        (tmp_path / place).write_bytes(content)
    with pytest.raises(Invalid, match=name):
        client.upload(tmp_path)
    assert name in sent_in_parts(http, parts)["error"]["message"]


def test_empty_parts_and_markers_are_skipped_and_an_error_names_its_file(client, http, tmp_path):
    parts = {"a.csv": b"x\n1\n", "b.csv": b"", "c.csv.gz": gzip.compress(b""), "x_$folder$": b"", "_SUCCESS": b"{}\n1"}
    for place, content in parts.items():
        (tmp_path / place).write_bytes(content)
    assert client.upload(tmp_path).rows == 1
    assert sent_in_parts(http, parts | {"_more.csv": b"x\n2\n"})["rows"] == 2
    assert sent_in_parts(http, parts | {"d.parquet": b"PAR1 cut"})["error"]["message"].startswith("d.parquet: ")
    assert sent_in_parts(http, {"b.csv": b""})["error"]["code"] == "empty_file"
    assert http.post("/v1/datasets", content=b"").json()["code"] == "empty_file"


def test_a_list_of_numbers_is_fitted_and_predicted_as_numbers(client):
    vectors = np.random.default_rng(0).standard_normal((50, 3))
    model = fitted(client, pd.DataFrame({"emb": list(vectors), "y": vectors @ [1, -2, 3]}), target="y")[1]
    assert [model.coefficients[f"emb[{index}]"] for index in range(3)] == pytest.approx([1, -2, 3], rel=1e-3)
    assert model.predict([{"emb": [1, 1, 1]}]).predictions == pytest.approx([2], rel=1e-3)


@pytest.mark.parametrize(
    ("locale", "shown"),
    [
        ({"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}, "Łódź".encode()),
        ({"PYTHONIOENCODING": "ascii"}, rb"\u0141"),
    ],
)
def test_the_cli_prints_its_result_in_an_ascii_locale(service, tmp_path, locale, shown):
    (tmp_path / "größe.csv").write_text("g,höhe\n" + "Al,1\nAl,2\nAl,1\nŁódź,5\nŁódź,6\n" * 4, "utf-8")
    command, variables = [*THALWEG, "fit", "größe.csv", "--target", "höhe"], environment(home=service.home, **locale)
    done = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"g=" + shown in done.stdout
