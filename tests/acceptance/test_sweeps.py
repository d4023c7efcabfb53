import numpy as np
import pytest

from tests.deployments import Service, until
from tests.tables import AMOUNT, EVENT, fitted, mixed
from thalweg import Conflict, Invalid

RATES = {"optimizer.learning_rate": [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 3e-2, 1e4, 1e-7]}
ITERATIVE = {**AMOUNT, "optimizer": {"name": "sgd", "batch_size": 200}, "stop": {"max_epochs": 24, "tolerance": 0}}


def test_folds_pick_a_penalty_along_a_warm_path_and_the_best_is_fitted_to_all_rows(client):
    dataset, penalties = client.upload(mixed(90, numbers=50)), [1e-5, 0.1, 100, 1e-3]
    sweep = client.sweep(dataset, **AMOUNT, name="swept", grid={"model.l2": penalties}, folds=3)
    by_penalty = {trial.values["model.l2"]: trial for trial in sweep.trials}
    for l2, trial in by_penalty.items():
        folds = [{"fraction": 1 / 3, "fold": fold} for fold in range(3)]
        cold = [fitted(client, dataset, **AMOUNT, model={"l2": l2}, validation=fold)[0] for fold in folds]
        assert trial.score == pytest.approx(np.mean([job.metrics["validation"]["loss"] for job in cold]))
        assert sum(job.metrics["validation"]["rows"] for job in cold) == 90
    assert [trial.score for trial in sweep.trials] == sorted(trial.score for trial in sweep.trials)
    assert client.job(by_penalty[0.1].jobs[2]).transfer.parent == client.job(by_penalty[100].jobs[2]).model
    best = client.model("swept")
    assert (sweep.status, best.id, best.rows, best.spec.model.l2) == ("succeeded", sweep.best.model, 90, 0.1)


def summary(sweep):
    return [(trial.values, trial.status, trial.score) for trial in sweep.trials]


def test_pruning_stops_the_worse_half_at_fixed_epochs_whatever_the_workers(client, tmp_path):
    frame = mixed(4000)
    sweep = client.sweep(frame, **ITERATIVE, grid=RATES)
    assert [trial.status for trial in sweep.trials] == ["succeeded"] * 2 + ["pruned"] * 5 + ["failed"]
    jobs = [client.job(trial.jobs[0]) for trial in sweep.trials[:7]]
    assert [round(job.progress.epoch, 6) for job in jobs] == [24, 24, 8, 8, 3, 3, 3] and jobs[
        -1
    ].stop_reason == "pruned"
    with Service(tmp_path, workers=1) as other:
        assert summary(other.client.sweep(frame, **ITERATIVE, grid=RATES)) == summary(sweep)


def test_restarts_by_seed_share_their_validation_rows(client):
    network = {"model": {"type": "mlp", "hidden": [2]}, "stop": {"max_epochs": 3}}
    sweep = client.sweep(
        mixed(400), **EVENT, **network, random={"seed": {"low": 0, "high": 1e6, "whole": True}}, trials=3, metric="auc"
    )
    jobs = [client.job(trial.jobs[0]) for trial in sweep.trials]
    assert len({job.spec.seed for job in jobs}) == 3 and sweep.best.model == jobs[0].model
    assert [job.metrics["validation"]["constant"]["loss"] for job in jobs] == pytest.approx(
        [jobs[0].metrics["validation"]["constant"]["loss"]] * 3
    )
    assert sweep.best.score == max(job.metrics["validation"]["auc"] for job in jobs)


def test_cancel_ends_every_trial(client, http):
    endless = {**AMOUNT, "optimizer": {"name": "gd"}, "stop": {"tolerance": 0, "max_steps": 10**9}}
    sweep = client.sweep(mixed(100), **endless, grid={"seed": [1, 2, 3, 4, 5]}, prune=False, wait=False)
    assert http.delete(f"/v1/sweeps/{sweep.id}").status_code == 409
    with pytest.raises(Conflict):
        client.job(sweep.trials[-1].jobs[0]).delete()
    assert client.cancel_sweep(sweep.id).status == "cancelled"
    until(lambda: {client.job(trial.jobs[0]).status for trial in sweep.trials} == {"cancelled"})
    assert http.delete(f"/v1/sweeps/{sweep.id}").status_code == 204


def test_a_sweep_whose_trials_all_fail_says_why(client):
    sweep = client.sweep(mixed(100), **AMOUNT, optimizer={"name": "gd"}, grid={"optimizer.learning_rate": [50, 500]})
    assert sweep.status == "failed" and "too high" in sweep.error.message


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"grid": {"model.l3": [1]}}, "`model.l3`"),
        ({"grid": {"model.loss": ["squared", "huber"]}}, "set `metric`"),
        ({"grid": {"features": [["x0"], ["nothing"]]}}, "'nothing'"),
        ({"random": {"seed": [1, 2]}, "trials": 10**9}, "MAX_SWEEP_JOBS"),
    ],
)
def test_a_bad_sweep_is_refused_at_once(client, values, words):
    with pytest.raises(Invalid, match=words):
        client.sweep(mixed(20).to_dict("list"), **AMOUNT, **values)
