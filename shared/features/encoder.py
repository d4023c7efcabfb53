"""From a job's plan and the statistics of its rows to its encoding."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thalweg.shared.errors import Invalid
from thalweg.shared.features.encoding import INTERCEPT, Bag, Category, Encoding, Feature, Number, places_among
from thalweg.shared.features.roles import Plan
from thalweg.shared.features.statistics import Counts, Moments, Survey
from thalweg.shared.features.targets import as_written, distinct_classes, one_class
from thalweg.shared.features.term import Factor, Response, Target, Term
from thalweg.shared.limits import enforce
from thalweg.shared.models.model import FittedModel
from thalweg.shared.records import Array
from thalweg.shared.tables import cells

Surveyor = Callable[[Response, list[Term]], Survey]
_CLASSES = "\0classes"  # the target, surveyed as if it were a feature


def encode(plan: Plan, parent: FittedModel | None, survey_of: Surveyor) -> tuple[Encoding, Survey]:
    """A child keeps its parent's fill values and levels, so that it starts as the same function."""
    response, terms = plan.response, plan.terms
    if plan.loss == "softmax":
        response = _with_classes(plan, survey_of)
    survey = survey_of(response, terms + [_class_term(response)] * response.target.is_multiclass)
    _check_target(plan, survey.target)
    inherited = {feature.name: feature for feature in parent.encoding.features} if parent else {}
    features = [_feature(plan, term, survey, inherited) for term in terms]
    if plan.spec.interactions:
        products = list(_products(plan, survey_of(response, plan.factors), inherited, parent))
        more = survey_of(response, products)
        features += [_feature(plan, term, more, inherited) for term in products]
        survey = survey.joined(more)
    encoding = Encoding(response=response, features=features)
    _check_names(encoding)
    return encoding, survey


def _class_term(response: Response) -> Term:
    return Term(name=_CLASSES, kind="category", column=response.target.name or "")


def _with_classes(plan: Plan, survey_of: Surveyor) -> Response:
    response, name = plan.response, str(plan.response.target.name)
    anything = response.replace(target=Target(name=name, positive=[], missing=response.target.missing))
    labels = survey_of(anything, [_class_term(response)]).counts[_CLASSES].keys.to_pylist()
    classes = distinct_classes(cells.sorted_labels({str(label) for label in labels}), set())
    enforce("classes", len(classes), f"The target {name!r} has {len(classes):,} classes")
    if len(classes) == 1:
        raise one_class(name, classes[0])
    return response.replace(target=response.target.replace(classes=as_written(classes, plan.target_is_number)))


def class_shares(encoding: Encoding, survey: Survey) -> Array:
    """By weight. For a target that is a number, its mean."""
    target = encoding.response.target
    if not target.is_multiclass:
        return np.array([survey.target.mean])
    found = survey.counts[_CLASSES]
    return np.bincount(target.values(found.keys).astype(np.intp), found.sums[:, 0]) / survey.target.weight


def _check_target(plan: Plan, target: Moments) -> None:
    name = plan.response.target.name
    if target.rows < (2 if name is None else 1):
        raise Invalid(
            "no_target_values", "No rows are left to fit: too few have a target and a weight, and are not held out."
        )
    if plan.traits.target == "two classes" and not 0 < target.mean < 1:
        which = "every" if target.events else "no"
        raise Invalid("one_class", f"The target {name!r} is the event in {which} training row; it needs two classes.")
    if plan.traits.link == "log" and not target.events:
        raise Invalid("one_class", f"The target {name!r} is 0 in every training row.")


def _feature(plan: Plan, term: Term, survey: Survey, inherited: dict[str, Feature]) -> Feature:
    before = inherited.get(term.name)
    if term.kind == "category":
        return _category(term, survey.counts[term.name], survey.target.weight, before)
    if term.kind in ("text", "sparse"):
        return _bag(term, survey.counts[term.name], survey.target.weight, before)
    number = _number(term, survey.numbers[term.name], survey.target, before)
    spec = plan.spec
    # A linear model's `auto` is the same in any coordinates, so it always gets the ones that round best.
    scaled = spec.model.standardize or (spec.optimizer.name == "auto" and spec.model.type == "linear")
    centred = (scaled or spec.model.type == "tsne") and spec.model.intercept and INTERCEPT not in spec.freeze
    if spec.model.type == "tsne" and isinstance(before, Number):  # distances mean what they did in the parent's map
        return number.replace(centre=before.centre, scale=before.scale)
    scale = (number.spreads[0] or abs(number.means[0]) or 1.0) if scaled else 1.0
    return number.replace(centre=float(number.means[0]) if centred else 0.0, scale=float(scale))


def _number(term: Term, moments: Moments, rows: Moments, before: Feature | None) -> Number:
    mean, squares = moments.mean, moments.squares
    if moments.rows and moments.is_constant:
        mean, squares = min(moments.lows), 0.0  # exactly, without the sum's rounding
    fill = before.fill if isinstance(before, Number) else mean
    absent = max(1 - moments.weight / rows.weight, 0) if moments.rows < rows.rows else 0.0
    shift = fill - mean if absent else 0.0
    variances = [squares / rows.weight + absent * (1 - absent) * shift * shift, absent * (1 - absent)]
    width = max(1 + (0 < moments.rows < rows.rows), before.width if isinstance(before, Number) else 0)
    means = np.array([mean + absent * shift, absent][:width])
    return Number(term=term, fill=fill, means=means, spreads=np.sqrt(variances[:width]))


def _category(term: Term, found: Counts, weight: float, before: Feature | None) -> Category:
    kept = before.levels if isinstance(before, Category) and before.term.edges == term.edges else []
    levels = term.in_order({*found.keys.to_pylist(), *kept})
    places = places_among(pa.array(levels, pa.string()), found.keys)
    means = np.minimum(np.append(found.sums[:, 0], 0)[places] / weight, 1)
    return Category(term=term, levels=levels, means=means, spreads=np.sqrt(means * (1 - means)))


def _bag(term: Term, found: Counts, weight: float, before: Feature | None) -> Bag:
    keys, sums = found.keys, found.sums
    if isinstance(before, Bag) and before.term == term:
        absent = before.keys.filter(places_among(before.keys, keys) < 0)
        keys, sums = pa.concat_arrays([keys, absent]), np.pad(sums, ((0, len(absent)), (0, 0)))
    order = pc.sort_indices(keys).to_numpy() if term.kind == "text" else np.argsort(keys.to_numpy())
    means, squares = sums.T[1:, order] / weight
    vocabulary = keys.take(order).to_pylist() if term.kind == "text" else keys.to_numpy()[order]
    return Bag(term=term, vocabulary=vocabulary, means=means, spreads=np.sqrt(np.maximum(squares - means**2, 0)))


def _products(plan: Plan, survey: Survey, inherited: dict[str, Feature], parent: FittedModel | None) -> Iterator[Term]:
    """Each interaction as numbers, one for each combination of levels."""
    sides = {term.name: _feature(plan, term, survey, inherited) for term in plan.factors}
    references = (parent.reference if parent else {}) | plan.spec.reference
    present = {frozenset([term.name]) for term in plan.terms} | set(map(frozenset, plan.spec.interactions))
    count = sum(term.is_numeric for term in plan.terms)
    for names in {frozenset(names): names for names in plan.spec.interactions}.values():
        choices = []
        for side in (sides[name] for name in names):
            if isinstance(side, Category):
                # As in R, a reference level is left out where the model has the rest of the interaction.
                reference = cells.label_of(references[side.name]) if side.name in references else side.levels[0]
                levels = [
                    level
                    for level in side.levels
                    if level != reference or frozenset(names) - {side.name} not in present
                ]
                choices.append([(side.term.level_name(level), Factor(term=side.term, level=level)) for level in levels])
            elif isinstance(side, Number):
                choices.append([(side.name, Factor(term=side.term, fill=side.fill))])
        count += math.prod(map(len, choices))
        enforce("numeric_features", count, f"With its interactions the job has {count:,} numeric features or more")
        for combination in itertools.product(*choices):
            yield Term(
                name=":".join(name for name, _ in combination),
                kind="number",
                factors=[factor for _, factor in combination],
            )


def _check_names(encoding: Encoding) -> None:
    # Only names that begin alike can clash, and there may be a million to spell out.
    stems = [re.split("[=:]", name)[0] for name in (INTERCEPT, *(feature.name for feature in encoding.features))]
    shared = Counter(stems)
    alike = (f for f, stem in zip(encoding.features, stems[1:], strict=True) if shared[stem] > 1 and f.form != "bag")
    names = Counter([INTERCEPT, *(name for feature in alike for name in feature.coefficients)])
    names.update(name for name, count in Counter(feature.name for feature in encoding.features).items() if count > 1)
    if names.total() > len(names) or len(encoding.spans) < len(encoding.features):
        raise Invalid(
            "name_clash", f"Two coefficients would both be named {names.most_common(1)[0][0]!r}. Rename a column."
        )
