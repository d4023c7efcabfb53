"""A target's labels and loss, wherever they meet a model's."""

import numpy as np
import pandas as pd
import pytest

from tests.tables import codes, fitted, refusal
from thalweg import Invalid
from thalweg.shared.features.missing_labels import missing_words
from thalweg.shared.features.response import Target
from thalweg.shared.models.labels import check_profile
from thalweg.shared.spec.dataset import Column

UNMOVED = {"stop": {"max_steps": 0}}
NETWORK = {"type": "mlp", "hidden": [4]}


def two(no, yes, times=5):
    """The event has a chance of 1/4 where x is 0, and of 3/4 where it is 1."""
    return {"x": [0, 0, 0, 0, 1, 1, 1, 1] * times, "y": [no, no, no, yes, no, yes, yes, yes] * times}


def plus(data, *labels):
    return {"x": data["x"] + [1] * len(labels), "y": data["y"] + list(labels)}


def cycle(*labels):
    return {"x": [row % 7 for row in range(12 * len(labels))], "y": list(labels) * 12}


@pytest.mark.parametrize(
    ("trained", "given"),
    [((False, True), (0, 1)), ((0, 1), (False, True)), (("f", "t"), (False, True)), (("no", "yes"), ("NO", "Yes"))],
)
def test_other_spellings_of_two_classes_are_scored(client, trained, given):
    job, model = fitted(client, two(*trained), target="y", validation=client.upload(pd.DataFrame(two(*given))))
    assert client.evaluate(model, two(*given))["confusion"] == job.metrics["validation"]["confusion"]
    assert job.metrics["validation"]["confusion"] == [[15, 5], [5, 15]]


@pytest.mark.parametrize(
    ("trained", "fields", "given", "words"),
    [
        (two(False, True), {}, two("N", "Y"), "row 1: 'N'"),
        (two("no", "yes"), {}, plus(two("no", "yes"), None, "yse"), "row 42: 'yse'"),
        (two(0, 1), {"model": {"loss": "hinge"}}, two(1, 2), "row 4: '2'"),
        (cycle("a", "b", "c"), {}, cycle("a", "b", "d"), "row 3: 'd'"),
        (cycle(0, 1, 2, 3), {"positive": [2, 3]}, cycle(0, 3, 4), "row 3: '4'"),
    ],
)
def test_an_unknown_label_is_refused_by_row(client, trained, fields, given, words):
    with pytest.raises(Invalid, match=words):
        client.evaluate(fitted(client, trained, target="y", **fields)[1], given)
    error = refusal(client, trained, target="y", validation=client.upload(pd.DataFrame(given)), **fields)
    assert error.code == "unknown_class" and words in error.message


def test_a_merged_target_is_scored_on_its_labels_or_on_its_classes(client):
    model = fitted(client, cycle("a", "b", "c"), target="y", positive="a")[1]
    assert client.evaluate(model, two("c", "a")) == client.evaluate(model, two(False, True))


def test_targets_of_the_first_release_did_not_record_their_other_labels():
    pair = Target(name="y", positive=["yes"], missing=["na"], classes=["no", "yes"])
    assert [pair.is_unknown(label) for label in ("No", "yes", "NA", "N")] == [False, False, False, True]
    merged = Target(name="y", positive=["2", "3"], missing=["na"], classes=[False, True])
    assert not merged.is_unknown("0")
    check_profile(merged, Column.model_construct(values=["0", "3"]))
    with pytest.raises(Invalid, match="none is the model's event"):
        check_profile(merged, Column.model_construct(values=["N", "Y"]))


@pytest.mark.parametrize("model", [{}, NETWORK])
@pytest.mark.parametrize(
    ("before", "after"),
    [(("open", "shut"), ("working", "shut")), (("open", "shut"), ("open", "closed")), ((False, True), (0, 1))],
)
def test_a_child_keeps_its_parents_event(client, model, before, after):
    parent = fitted(client, two(*before), target="y", model=model, stop={"max_epochs": 30})[1]
    job, child = fitted(client, two(*after), warm_start=parent, **UNMOVED)
    assert child.classes == list(after) and job.metrics["parent"]["loss"] == pytest.approx(parent.metrics["loss"])
    ours, theirs = (list(each.predict({"x": [0, 1]}).probabilities.values()) for each in (child, parent))
    assert np.array(ours) == pytest.approx(np.array(theirs))


def test_naming_the_parents_other_class_as_the_event_turns_the_signs(client):
    parent = fitted(client, two("open", "shut"), target="y")[1]
    child = fitted(client, two("open", "closed"), warm_start=parent, positive="open", **UNMOVED)[1]
    assert child.predict({"x": [1]}).probabilities["open"] == pytest.approx([0.25])


def test_a_child_with_none_of_its_parents_labels_must_name_its_event(client):
    parent = fitted(client, two("stay", "went"), target="y")[1]
    assert refusal(client, two("n", "j"), warm_start=parent).code == "unknown_class"
    assert fitted(client, two("n", "j"), warm_start=parent, positive="j")[0].metrics["parent"]["accuracy"] == 0.75


def test_a_child_keeps_a_merged_target_on_a_day_that_lacks_some_labels(client):
    parent = fitted(client, cycle(0, 1, 2, 3), target="y", positive=[2, 3])[1]
    for again in ({}, {"positive": [2, 3]}):
        child = fitted(client, two(0, 3), warm_start={"model": parent, "pull": 0}, **again)[1]
        assert child.predict({"x": [1]}).probabilities["true"] == pytest.approx([0.75])
        assert client.evaluate(child, two(1, 2))["accuracy"] == 0.75
    assert "row 41: '4'" in refusal(client, plus(two(0, 3), 4), warm_start=parent).message


@pytest.mark.parametrize(
    ("parents_rows", "fields", "loss"),
    [
        (cycle(0.5, 2, 7), {}, "squared"),
        (cycle(0.5, 2, 7), {"model": {"loss": "quantile", "quantile": 0.9}}, "quantile"),
        (cycle(0.1, 0.5, 0.7), {"model": {"loss": "logistic"}}, "logistic"),
    ],
)
def test_a_day_of_zeros_and_ones_does_not_make_a_classifier(client, parents_rows, fields, loss):
    parent = fitted(client, parents_rows, target="y", **fields)[1]
    child = fitted(client, two(0, 1), warm_start=parent, model={"loss": "auto"})[1]
    assert (child.spec.model.loss, child.classes) == (loss, None)
    assert child.spec.model.quantile == parent.spec.model.quantile


@pytest.mark.parametrize("fields", [{}, {"model": {"loss": "logistic"}}])
@pytest.mark.parametrize(("no", "yes", "stray"), [(0, 1, 2), (0, 1, 0.5), ("no", "yes", "yse"), (3, 7, 5)])
def test_a_stray_beside_a_parents_two_classes_is_refused_by_row(client, fields, no, yes, stray):
    parent = fitted(client, two(no, yes), target="y", **fields)[1]
    error = refusal(client, plus(two(no, yes), stray), warm_start=parent)
    assert error.code == "unknown_class" and f"row 41: '{stray}'" in error.message


def test_a_third_class_makes_a_softmax_if_it_is_common_or_asked_for(client):
    parent = fitted(client, two("a", "b"), target="y")[1]
    job, child = fitted(client, cycle("a", "b", "c"), warm_start=parent)
    assert child.classes == ["a", "b", "c"] and "loss_changed" in codes(job)
    child = fitted(client, plus(two("a", "b"), "c"), warm_start=parent, model={"loss": "softmax"})[1]
    assert child.classes == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("labels", "is_class"),
    [
        ("None Low High", True),
        ("none partial full", True),
        ("NA EU APAC", True),
        ("NA Europe LATAM", True),
        ("NA DE US", True),
        ("NA EU", True),
        ("None yes no", False),
        ("None 01 02", False),
        ("NA YES NO", False),
        ("NA M F", False),
        ("NA A B C", False),
        ("NA setosa virginica", False),
        ("null EU APAC", False),
    ],
)
def test_which_missing_words_are_classes(labels, is_class):
    assert (labels.split()[0].casefold() not in missing_words(labels.split())) == is_class


def test_a_class_named_none_or_na_stays_one_for_its_model(client):
    for word, others in (("None", ["Low", "Top"]), ("NA", ["APAC", "Japan"])):
        model = fitted(client, cycle(word, *others), target="y")[1]
        assert set(model.classes) == {word, *others} and model.rows == 36
        assert client.evaluate(model, cycle(word, others[1]))["rows"] == 24
        assert fitted(client, cycle(word, others[1], "Other"), warm_start=model)[1].rows == 36
    model = fitted(client, cycle("ant", "bee", "cat", "NA"), target="y")[1]
    assert client.evaluate(model, cycle("ant", "NA"))["rows_left_out"] == 12
    assert refusal(client, cycle("ant", "NA"), warm_start=model).code == "one_class"


@pytest.mark.parametrize(("unit", "loss"), [(1, "poisson"), (0.37, "tweedie")])
def test_with_an_exposure_the_prediction_is_in_proportion_to_it(client, unit, loss):
    data = {"years": [0.1, 1] * 15, "cost": [50 * unit, 500 * unit] * 15}
    job, model = fitted(client, data, target="cost", exposure="years")
    assert job.spec.model.loss == loss
    assert model.predict({"years": [0.1, 2]}).predictions == pytest.approx([50 * unit, 1000 * unit])
    job, _ = fitted(client, data, target="cost", exposure="years", model={"loss": "squared"})
    assert codes(job) == ["exposure_not_proportional"]


def test_an_evaluation_warns_as_a_prediction_does(client, http):
    model = fitted(client, {"g": list("abab"), "h": list("uuvv"), "y": [1, 2, 4, 4]}, target="y")[1]
    rows = {"g": ["a", "c", "d", None], "h": list("uwvv"), "y": [1, 2, None, 3]}
    expected = [warning.model_dump() for warning in model.predict(rows).warnings]
    assert len(expected) == 2 and client.evaluate(model, rows)["warnings"] == expected
    assert http.post(f"/v1/models/{model.id}/evaluate", json={"data": rows}).json()["warnings"] == expected


def test_none_is_a_class_among_many(client):
    labels = ["None", *(f"kind {number}" for number in range(60)), "N/A"] * 3
    model = fitted(client, {"x": [place % 7 for place in range(len(labels))], "y": labels}, target="y")[1]
    assert len(model.classes) == 61 and "None" in model.classes
