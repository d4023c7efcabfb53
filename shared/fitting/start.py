"""Where a fit starts: a parent's weights carried by name and by label, then the job's own `init`."""

from dataclasses import dataclass, field

import numpy as np

from thalweg.shared.errors import Invalid, listing
from thalweg.shared.features.encoding import INTERCEPT, Encoding, places_among
from thalweg.shared.features.roles import Plan, unknown_coefficient
from thalweg.shared.features.term import class_key
from thalweg.shared.models.model import FittedModel
from thalweg.shared.records import Array
from thalweg.shared.spec.base import Label, Notice
from thalweg.shared.spec.progress import Transfer

_MOST_NAMES_LISTED = 1000


@dataclass
class Start:
    layers: list[Array]  # as a model stores them
    frozen: list[Array]
    sources: Array  # by input: its place in the parent, or -1
    absent: dict[Label, Array] = field(default_factory=dict)  # the parent's classes that no row has, and their weights
    head: str = "new"
    warnings: list[Notice] = field(default_factory=list)


def start_of(plan: Plan, encoding: Encoding, fresh: list[Array], parent: FittedModel | None) -> Start:
    """`fresh` is what the layers are where nothing else is known."""
    spec = plan.spec
    start = Start(
        [layer.copy() for layer in fresh],
        [np.zeros(layer.shape, bool) for layer in fresh],
        np.full(encoding.inputs, -1),
    )
    if parent:
        first, start.sources, start.warnings = carried_inputs(parent, encoding)
        *body, head = first, *parent.layers[1:]
        start.layers[:-1] = [layer.copy() for layer in body]
        _carry_head(plan, encoding, parent, head, start)
    if spec.freeze or (spec.init and spec.init != "random"):
        _apply_init_and_freeze(plan, encoding, start)
    if not spec.model.intercept:
        start.layers[0][0], start.frozen[0][0] = 0.0, True
    return start


def carried_inputs(parent: FittedModel, encoding: Encoding) -> tuple[Array, Array, list[Notice]]:
    """The parent's first layer on the child's inputs, each input's place in the parent, and warnings."""
    theirs, sources = parent.layers[0], np.full(encoding.inputs, -1)
    kept, intercept, dropped = {feature.name: feature for feature in encoding.features}, theirs[0].copy(), []
    for before in parent.encoding.features:
        span, now = parent.encoding.spans[before.name], kept.get(before.name)
        if now and (now.form, now.term.kind, now.term.edges) == (before.form, before.term.kind, before.term.edges):
            places = places_among(now.keys, before.keys)
            sources[encoding.spans[now.name]] = np.where(places < 0, -1, span.start + places)
        else:
            intercept += before.means @ theirs[span]
            dropped.append(before.name)
    if parent.encoding.features and len(dropped) == len(parent.encoding.features):
        raise Invalid("unfit_parent", f"The job has none of the parent's columns: {listing(dropped)}.")
    layer = np.where(sources[:, None] < 0, 0.0, theirs[sources])
    layer[0], sources[0] = intercept, 0
    message = f"The parent's columns {listing(dropped)} are not used here; they count at the parent's mean."
    return layer, sources, [Notice(code="column_dropped", message=message)] * bool(dropped)


def _carry_head(plan: Plan, encoding: Encoding, parent: FittedModel, head: Array, start: Start) -> None:
    target, is_network = encoding.response.target, len(parent.layers) > 1
    classes, theirs = target.classes or [], parent.classes or []
    same_task = parent.encoding.response.target.name == target.name and (
        parent.link == plan.traits.link or bool(classes and theirs)
    )
    # Of two classes, the first has a margin of 0.
    columns = head.T if parent.link == "softmax" else [0 * head[:, 0], head[:, 0]]
    by_class = dict(zip(map(class_key, theirs), columns, strict=False))
    shared = [class_key(label) in by_class for label in classes]
    if is_network and not (same_task and (any(shared) or not classes)):
        return
    start.head = "carried"
    if target.is_multiclass and any(shared):
        start.layers[-1] = np.column_stack([by_class.get(class_key(label), 0 * head[:, 0]) for label in classes])
        present = set(map(class_key, classes))
        start.absent = {label: by_class[class_key(label)] for label in theirs if class_key(label) not in present}
    elif classes and all(shared) and (same_task or parent.link == "softmax"):
        start.layers[-1] = (by_class[class_key(classes[1])] - by_class[class_key(classes[0])])[:, None]
    elif head.shape[1] == start.layers[-1].shape[1] == 1:
        start.layers[-1] = head.copy()
    elif is_network:
        start.head = "new"
    else:
        had, has = (f"the classes {listing(labels)}" if labels else "one output" for labels in (theirs, classes))
        raise Invalid("unfit_parent", f"The parent has {had}, and this job {has}: no coefficient can be carried.")


def _apply_init_and_freeze(plan: Plan, encoding: Encoding, start: Start) -> None:
    places = {name: place for place, name in enumerate(encoding.names)}
    for name, value in plan.spec.init.items() if isinstance(plan.spec.init, dict) else []:
        if name not in places:
            raise unknown_coefficient("init", name, places)
        start.layers[0][places[name]] = value
    layers = {f"layer{place}": frozen for place, frozen in enumerate(start.frozen)}
    for name in plan.spec.freeze:
        if name in encoding.spans or name in places:
            start.frozen[0][encoding.spans.get(name) or places[name]] = True
        elif name in layers:
            layers[name][:] = True
        else:
            raise unknown_coefficient("freeze", name, places)


def transfer_of(
    id: str,
    parent: FittedModel,
    encoding: Encoding,
    sources: Array,
    shown: Array,
    head: str | None,
    absent: list[Label],
) -> Transfer:
    dropped = parent.shown.copy()
    dropped[sources[sources >= 0]] = False
    lists = {
        "carried": (encoding, shown & (sources >= 0)),
        "added": (encoding, shown & (sources < 0)),
        "dropped": (parent.encoding, dropped),
    }
    known = set(map(class_key, parent.classes or []))
    return Transfer(
        parent=id,
        counts={name: int(which.sum()) for name, (_, which) in lists.items()},
        head=head,
        classes_added=[label for label in encoding.response.target.classes or [] if class_key(label) not in known],
        classes_kept=absent,
        **{name: _first_names(owner, which) for name, (owner, which) in lists.items()},
    )


def _first_names(encoding: Encoding, which: Array) -> list[str]:
    names = [INTERCEPT] * bool(which[0])
    for feature in encoding.ordered:
        places = np.flatnonzero(which[encoding.spans[feature.name]])[: _MOST_NAMES_LISTED - len(names)]
        names += feature.names_at(places.tolist())
    return names
