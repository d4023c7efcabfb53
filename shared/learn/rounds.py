"""What a round asks of each shard: a pure function of the question and the shard, giving sums.

Questions are plain records, so they can be sent to any worker. Answers are added up; those that
are to be stacked instead are named by their shard.
"""

from typing import Annotated, Literal, NamedTuple, Protocol

import numpy as np
from pydantic import Field

from thalweg.shared.learn.form import Form
from thalweg.shared.learn.kernels import linear
from thalweg.shared.learn.kernels.compiling import Formulas, compiled
from thalweg.shared.learn.losses import BLOCK_LOSS, BLOCKS
from thalweg.shared.learn.metrics import score_sums
from thalweg.shared.learn.shard import TILE, Shard
from thalweg.shared.learn.solvers.rules import UPDATES
from thalweg.shared.records import Array, Record

Sums = dict[str, Array]
_ROWS_PER_PRODUCT = 4 * TILE
_MARGINS_AT_ONCE = 2**16


class Fold(Record):
    """The rows between two shares of each shard's length, or all the others."""

    start: float
    stop: float
    inside: bool

    def of(self, shard: Shard) -> Shard:
        share = self.stop - self.start if self.inside else 1 - self.stop + self.start
        weight = np.full(shard.rows, (not self.inside) / share)
        weight[int(self.start * shard.rows) : int(self.stop * shard.rows)] = self.inside / share
        return shard._replace(weight=weight * shard.weight if len(shard.weight) else weight)


class _Question(Record):
    form: Form
    parameters: Array
    fold: Fold | None = None

    @np.errstate(all="ignore")  # the optimizers look for a blow-up themselves
    def answer(self, shard: Shard, index: int) -> Sums:
        shard = shard.bare() if self.form.inputs == 1 else shard
        return self._answer(self.fold.of(shard) if self.fold else shard, index)

    def _answer(self, shard: Shard, index: int) -> Sums:
        raise NotImplementedError


class Gradient(_Question):
    """The loss and its derivatives, over the rows between two shares of the shard's length."""

    kind: Literal["gradient"] = "gradient"
    start: float = 0.0
    stop: float = 1.0
    with_diagonal: bool = False

    def _answer(self, shard: Shard, index: int) -> Sums:
        form, start, stop = self.form, int(self.start * shard.rows), int(self.stop * shard.rows)
        sums = np.zeros(form.size), np.zeros(form.size * self.with_diagonal), np.zeros(len(linear.TOTALS))
        loss = BLOCKS[form.loss_name], form.shape, form.smoothing
        form.accumulate(shard.inputs, *shard.response, *loss, form.build, 0, start, stop, self.parameters, *sums)
        return {"gradient": sums[0], "diagonal": sums[1], "totals": np.append(sums[2], stop - start)}


class _CurvatureQuestion(_Question):
    head: int
    measure: Literal["loss", "expected", "flat"] = "loss"  # "expected": Fisher's; "flat": 1 for every row

    def _curvatures(self, shard: Shard, rows: int, pairs: list[tuple[int, int]]) -> list[Array]:
        """For each pair of outputs, each row's second derivative, without its sign. Output -1 is their mean."""
        form, weight = self.form, shard.weight[:rows] if len(shard.weight) else 1.0
        if self.measure == "flat":
            return [weight * np.ones(rows)]
        margin, target = form.margins(shard, self.parameters, 0, rows), shard.target[:rows]
        if self.measure == "expected" and form.loss.link == "log":
            target = np.exp(margin[0])
        _, slope, curve = form.derivatives(margin, target, form.smoothing)

        def probability(k: int) -> Array:
            return np.asarray(np.maximum(slope[k] + (target == k), 0))

        return [
            weight * (curve.mean(axis=0) if k < 0 else curve[k] if k == j else probability(k) * probability(j))
            for k, j in pairs
        ]


class Curvature(_CurvatureQuestion):
    """X' diag(curvature) X over the shard's first rows: in full for the head, and across to the tail."""

    kind: Literal["curvature"] = "curvature"
    stop: float
    linked: int
    pairs: list[tuple[int, int]]
    thinned: bool
    rough: bool  # float32 will do

    def _answer(self, shard: Shard, index: int) -> Sums:
        rows, dense = int(self.stop * shard.rows), 1 + shard.numbers.shape[1]
        heads = np.zeros((len(self.pairs), self.head, self.head))
        crosses = np.zeros((len(self.pairs), self.form.inputs - self.head if self.linked else 0, self.linked))
        for curvature, head, cross in zip(self._curvatures(shard, rows, self.pairs), heads, crosses, strict=True):
            curvature = _thinned(curvature) if self.thinned and rows else curvature
            if self.head > dense or len(cross):
                linear.entry_products(shard.inputs, curvature, head, cross)
                head += np.tril(head, -1).T
            curved, step = np.flatnonzero(curvature), max(_ROWS_PER_PRODUCT, min(4 * dense, 2**24 // dense))
            for start in range(0, len(curved), step):
                block = _weighted_inputs(shard, curved[start : start + step], curvature, dense, self.rough)
                head[:dense, :dense] += block @ block.T
        return {"heads": heads, "crosses": crosses, "rows": np.array(float(rows))}


class Root(_CurvatureQuestion):
    """A matrix R with R'R = the head's curvature, by QR, which loses half as many digits."""

    kind: Literal["root"] = "root"

    def _answer(self, shard: Shard, index: int) -> Sums:
        (curvature,) = self._curvatures(shard, shard.rows, [(0, 0)])
        design = _weighted_inputs(shard, np.arange(shard.rows), curvature, self.head).T
        return {f"{index:06d}": triangle_of(design) if shard.rows else design}


class LocalSteps(_Question):
    """Minibatch updates on this shard alone. The answer is how far they move the state, weighted by its rows."""

    kind: Literal["local_steps"] = "local_steps"
    moments: Array
    rule: str
    constants: Array
    terms: Array  # see linear.update
    scale: float
    batch_size: int
    order: tuple[int, int]  # the seed and the epoch
    first_batch: int
    done: int  # updates before these
    rates: Array  # one for each update

    def _answer(self, shard: Shard, index: int) -> Sums:
        form, random = self.form, np.random.default_rng([*self.order, index])
        starts = random.permutation(np.arange(0, shard.rows, self.batch_size))[self.first_batch :][: len(self.rates)]
        stops = np.minimum(starts + self.batch_size, shard.rows)
        batches = np.column_stack([starts, stops, np.full(len(starts), random.integers(1, 2**62))])
        before = np.vstack([self.parameters, self.moments])
        state, seen = before.copy(), np.array([0, 0, (stops - starts).sum()], float)
        linear.descend(
            shard.inputs, *shard.response, BLOCKS[form.loss_name], form.shape, form.build,
            compiled(form.accumulate, shard.numbers.dtype), batches, UPDATES[self.rule], state, self.scale,
            self.terms, self.done, self.rates, self.constants, seen,
        )  # fmt: skip
        state -= before
        state *= shard.rows
        return {"movement": state, "seen": seen}


class Score(_Question):
    kind: Literal["score"] = "score"
    loss_only: bool = False
    most_rows: int | None = None

    def _answer(self, shard: Shard, index: int) -> Sums:
        form, sums = self.form, Sums()
        step = TILE * max(_MARGINS_AT_ONCE // form.outputs // TILE, form.size // 2**10, 1)
        targets = shard.target[: self.most_rows]
        for start in range(0, len(targets) or 1, step):
            target = targets[start : start + step]
            weight = shard.weight[start : start + len(target)] if len(shard.weight) else np.ones(len(target))
            margin = form.margins(shard, self.parameters, start, start + len(target))
            value = form.derivatives(margin, target, 0.0)[0]
            add(sums, {"loss": np.array(weight @ value), "weight": np.array(weight.sum())})
            add(sums, {} if self.loss_only else score_sums(form, margin, target, weight))
        return sums


_OF_MARGINS = Formulas(BLOCK_LOSS)


@_OF_MARGINS.register
def half_square(
    margin: Array, y: Array, shape: float, smoothing: float, value: Array, slope: Array, curve: Array
) -> None:
    """The derivatives of |margin|^2 / 2, for any number of outputs. Its gradient is X' X P."""
    value.fill(0)
    for i in range(len(margin)):
        slope[i], curve[i] = margin[i], 1.0


class Project(_Question):
    """X P for each row, with its target; or, `and_back`, X' X P."""

    kind: Literal["project"] = "project"
    and_back: bool

    def _answer(self, shard: Shard, index: int) -> Sums:
        form, none = self.form, np.empty(0)
        if not self.and_back:
            return {f"{index:06d}": np.vstack([shard.target, form.margins(shard, self.parameters, 0, shard.rows)]).T}
        sums = np.zeros(form.size), none, np.zeros(len(linear.TOTALS))
        loss = _OF_MARGINS["half_square"], 0.0, 0.0
        rows = shard.inputs, np.zeros(shard.rows), none, none
        form.accumulate(*rows, *loss, form.build, 0, 0, shard.rows, self.parameters, *sums)
        return {"product": sums[0].reshape(form.shapes[0])}


Question = Annotated[Gradient | Curvature | Root | LocalSteps | Score | Project, Field(discriminator="kind")]


class Shards(Protocol):
    """A job's rows, wherever they are."""

    @property
    def rows(self) -> list[int]: ...

    def ask(self, question: Question, first: int | None = None) -> Sums:
        """The sum of the answers of all shards, or of the `first` few, always in the same order."""


class OneShard(NamedTuple):
    """Rows that are at hand."""

    shard: Shard

    @property
    def rows(self) -> list[int]:
        return [self.shard.rows]

    def ask(self, question: Question, first: int | None = None) -> Sums:
        return question.answer(self.shard, 0)


def add(left: Sums, right: Sums) -> Sums:
    """Uses `left` up."""
    with np.errstate(over="ignore", invalid="ignore"):
        for name, value in right.items():
            left[name] = np.add(left[name], value, out=left[name]) if name in left else value
    return left


def stacked(sums: Sums) -> Array:
    return np.concatenate([sums[name] for name in sorted(sums)])


def triangle_of(matrix: Array) -> Array:
    """R of the QR decomposition."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _thinned(curvature: Array) -> Array:
    """Of rows that are less curved than the mean, keep a share in proportion, each standing for the rest."""
    mean = curvature.mean() + 1e-300
    tickets = np.floor(np.cumsum(np.minimum(curvature / mean, 1)))
    return np.asarray(np.maximum(curvature, mean) * (np.diff(tickets, prepend=0) > 0))


def _weighted_inputs(shard: Shard, rows: Array, curvature: Array, inputs: int, rough: bool = False) -> Array:
    block = np.empty((inputs, len(rows)), np.float32 if rough else np.float64)
    fill = linear.rough_weighted_inputs if rough else linear.weighted_inputs
    fill(shard.inputs, rows, np.sqrt(curvature[rows]), block)
    return block
