"""Runs a textbook rule, which obeys its settings exactly. A network's `auto` is Adam, with settings that we find.

On small data a round is one update. Otherwise each shard makes a round's updates on its own rows,
and the round ends on the average of their parameters and moments.
"""

import math
from functools import cache, cached_property

import numpy as np

from thalweg.shared.errors import Failed
from thalweg.shared.learn.kernels import linear
from thalweg.shared.learn.objective import Evaluation, Objective, mean_loss
from thalweg.shared.learn.rounds import LocalSteps
from thalweg.shared.learn.solvers.auto.direction import direction_from
from thalweg.shared.learn.solvers.curvature import precondition, sample_rows
from thalweg.shared.learn.solvers.preconditioner import Preconditioner
from thalweg.shared.learn.solvers.rules import UPDATES, scheduled
from thalweg.shared.learn.solvers.solver import State, WarmState, falls_short, limited, not_converged
from thalweg.shared.records import Array
from thalweg.shared.spec.base import Notice
from thalweg.shared.spec.job import JobSpec
from thalweg.shared.spec.optimizer import Optimizer, Schedule

_MOST_ROWS_UPDATE_BY_UPDATE = 10_000
_NETWORK_UPDATES_A_ROUND = 16  # networks that drift further apart do not average well
_DECAY, _DECAY_OF_AN_OVERFIT = 0.01, 0.1
_TRIAL_UPDATES = 40
_TRIAL_FACTOR = 3


class TextbookState(State):
    moments: Array
    updates: int = 0
    rate: float  # before the schedule
    horizon: float  # the updates that the schedule spans, kept when a resumed job gets other limits
    worst_expected: float  # a fit that ends above this has blown up
    preconditioner: Preconditioner | None = None  # only to estimate the gap


class Textbook:
    state_type = TextbookState

    def __init__(self, objective: Objective, spec: JobSpec, refit: Optimizer | None = None) -> None:
        """`refit`: what `auto` stands for, from `warm_state` of a parent that was fitted to much the same rows."""
        self.objective, self.problem, self.form, self.spec = objective, objective.problem, objective.form, spec
        problem, rows, is_auto = self.problem, objective.shards.rows, spec.optimizer.name == "auto"
        self.refit = refit if is_auto else None
        automatic = Optimizer(name="adam", weight_decay=_DECAY * problem.cold)
        self.optimizer = self.refit or (automatic if is_auto else spec.optimizer)
        self.is_full_batch = self.optimizer.name == "gd"
        self.batch_size = (
            problem.rows if self.is_full_batch else min(self.optimizer.batch_size or self._batch_size(), max(rows))
        )
        self.per_epoch = math.ceil(max(rows) / self.batch_size)
        self.per_round = self.per_epoch
        if len(rows) == 1 and problem.rows <= _MOST_ROWS_UPDATE_BY_UPDATE and not is_auto:
            self.per_round = 1
        elif len(rows) > 1 and self.form.hidden:
            self.per_round = math.ceil(self.per_epoch / math.ceil(self.per_epoch / _NETWORK_UPDATES_A_ROUND))
        epochs = min(max(4000 / self.per_epoch, 12 if self.form.hidden else 50), 1000) / (4 if self.refit else 1)
        self.limits = limited(spec.stop, max_epochs=1000 if self.is_full_batch else math.ceil(epochs))

    def _batch_size(self) -> int:
        """Large enough that updating every parameter costs no more than the batch's gradient does."""
        problem = self.problem
        usual = min(max(problem.rows / 32, 16), 128) if self.form.hidden else 32
        return int(2 ** round(math.log2(max(usual, self.form.inputs / problem.entries))))

    @cached_property
    def _scale(self) -> float:
        """A batch's objective against the whole: the same for a mean, and its share of a sum."""
        return self.batch_size / self.problem.rows if self.spec.model.reduction == "sum" else 1.0

    @cached_property
    def _terms(self) -> Array:
        problem, decays = self.problem, np.array(self.problem.free, float)
        for layer in self.form.layers(decays):
            layer[0] = 0
        if problem.free.all() and not (problem.l2.any() or problem.has_l1):
            return decays[None]
        l2 = problem.l2 * (0 if self.is_full_batch else self._scale)  # a full gradient has it already
        return np.array([decays, problem.free, l2, problem.anchor, problem.l1 * problem.free * self._scale])

    def _schedule(self, horizon: float) -> Schedule:
        if (
            self.optimizer.schedule
            or self.spec.optimizer.learning_rate
            or (self.is_full_batch and not self.form.loss.kinked)
        ):
            return self.optimizer.schedule or Schedule()
        return Schedule(name="cosine", warmup=int(min(horizon / 10, 100)) if self.form.hidden else 0)

    def settings(self, state: TextbookState) -> Optimizer:
        found = {"learning_rate": state.rate, "schedule": self._schedule(state.horizon), **self.optimizer.constants()}
        return self.optimizer.model_copy(update=found | ({} if self.is_full_batch else {"batch_size": self.batch_size}))

    def warm_state(self, state: TextbookState, overfits: bool) -> WarmState:
        """For a refit. Its own trial, from our minimum, would find that the best rate is next to none."""
        decay = _DECAY_OF_AN_OVERFIT if overfits else _DECAY  # since most of its rows have been seen already
        refit = Optimizer(name="adam", learning_rate=state.rate, weight_decay=decay)
        return WarmState(refit=refit if self.spec.optimizer.name == "auto" else None)

    def start(self) -> TextbookState:
        problem, limits = self.problem, self.limits
        is_measured = not self.form.hidden or self.per_round == 1
        at = self.objective.evaluate(problem.start, 0, 1 if is_measured else min(1, 4096 / problem.rows))
        horizons = [
            (limits.max_epochs or math.inf) * self.per_epoch,
            math.inf if limits.max_steps is None else limits.max_steps * self.per_round,
        ]
        state = TextbookState(
            at=at,
            moments=np.zeros((2, self.form.size)),
            rate=0.0,
            horizon=min(horizons) if min(horizons) < math.inf else 1000 * self.per_epoch,
            worst_expected=2 * problem.magnitude(max(at.value, problem.scale * problem.constant.loss)),
        )
        if self.is_full_batch and not self.form.hidden and not self.form.loss.kinked:
            state = state.replace(worst_expected=problem.magnitude(at.value) * (1 + 1e-6))  # a stable rate never rises
        if not math.isfinite(at.value):
            return state
        return self._judge(state.replace(rate=self.optimizer.learning_rate or self._good_rate()))

    def advance(self, state: TextbookState) -> TextbookState:
        count = min(self.per_round, self.per_epoch - state.updates % self.per_epoch)
        done = state.updates + np.arange(count)
        rates = state.rate * scheduled(self._schedule(state.horizon), done, self.per_epoch, state.horizon)
        at, moments = self._update(state.at, state.moments, state.updates, rates)
        if not at.value <= 1e4 * state.worst_expected:
            raise self._divergence(state)
        updates = state.updates + count
        progress = {"updates": updates, "passes": count / self.per_epoch, "learning_rate": float(rates[-1])}
        return self._judge(
            state.replace(at=at, moments=moments, worth_validating=updates % self.per_epoch == 0, **progress)
        )

    @np.errstate(all="ignore")
    def _update(self, at: Evaluation, moments: Array, done: int, rates: Array) -> tuple[Evaluation, Array]:
        problem = self.problem
        if self.is_full_batch:
            state, gradient = np.vstack([at.parameters, moments]), at.gradient.copy()
            linear.update(state, UPDATES["gd"], gradient, 1.0, self._terms, done + 1, rates[0], np.empty(0))
            return self.objective.evaluate(state[0]), moments
        sums = self.objective.ask(self._local_steps(at.parameters, moments, done, rates))
        movement = sums["movement"] / problem.rows
        parameters, moments = (
            at.parameters + movement[0],
            np.maximum(moments + movement[1:], np.array([[-np.inf], [0]])),
        )
        if not self.form.hidden or self.per_round == 1:
            return self.objective.evaluate(parameters), moments
        loss, norm, rows = sums["seen"].tolist()  # a pass of its own would cost a network a third more
        value = problem.scale * loss / rows + problem.penalty(parameters)[0]
        return Evaluation(
            parameters=parameters, value=value, gradient_norm=problem.scale * norm / rows, estimated=True
        ), moments

    def _local_steps(self, parameters: Array, moments: Array, done: int, rates: Array) -> LocalSteps:
        return LocalSteps(
            form=self.form,
            parameters=parameters,
            moments=moments,
            rule=self.optimizer.name,
            constants=np.array(list(self.optimizer.constants().values()), float),
            terms=self._terms,
            scale=self.problem.scale * self._scale,
            batch_size=self.batch_size,
            order=(self.spec.seed, done // self.per_epoch),
            first_batch=done % self.per_epoch,
            done=done,
            rates=rates,
        )

    def _good_rate(self) -> float:
        """Half of the rate that gets furthest in a short trial, which favours rates too high for a long run."""
        problem = self.problem
        is_adaptive = "epsilon" in self.optimizer.constants()
        first = (
            (3e-3 if self.form.hidden else 0.1) if is_adaptive else 1 / (problem.scale * self._scale * problem.entries)
        )
        if self.form.hidden and not is_adaptive:
            first /= self.form.output_scale**2 if self.form.loss_name == "squared" else self.form.output_scale
        loss_at = cache(lambda rung: self._try(first * _TRIAL_FACTOR**rung))
        rung, unmoved = 0, self._try(0.0)
        while rung > -40 and not loss_at(rung) <= 1.001 * unmoved:
            rung -= 1
        for way in (1, -1):
            while abs(rung) < 40 and loss_at(rung + way) < min(
                loss_at(rung) * (1 - 1e-12), unmoved * (1.001 - 0.011 * (way < 0))
            ):
                rung += way
        return float(first * _TRIAL_FACTOR**rung / 2)

    @np.errstate(all="ignore")
    def _try(self, rate: float) -> float:
        """The objective after a few updates from the start; for a rule on batches, on the first shard alone."""
        problem, shards = self.problem, self.objective.shards
        state = np.vstack([problem.start, np.zeros((2, self.form.size))])
        if self.is_full_batch:
            at = self.objective.evaluate(problem.start)
            for done in range(10 if rate else 0):
                at, _ = self._update(at, state[1:], done, np.array([rate]))
            return at.value
        first, done = next(place for place, rows in enumerate(shards.rows, 1) if rows), 0
        while rate and done < _TRIAL_UPDATES:
            rates = np.full(min(self.per_epoch, _TRIAL_UPDATES - done), rate)
            state += (
                self.objective.ask(self._local_steps(state[0], state[1:], done, rates), first)["movement"]
                / shards.rows[first - 1]
            )
            state[2], done = np.maximum(state[2], 0), done + len(rates)
        value = problem.scale * mean_loss(shards, self.form, state[0], first=first) + problem.penalty(state[0])[0]
        return value if math.isfinite(value) else math.inf

    def review(self, state: TextbookState, stop_reason: str) -> list[Notice]:
        if state.at.value > state.worst_expected:
            raise self._divergence(state)
        if not falls_short(stop_reason, self.limits):
            return []
        notices = [not_converged(state, stop_reason)] if not self.form.hidden else []  # a network has no one optimum
        # A trial costs as much as an epoch or two, so a network that has learned is spared it.
        has_learned = self.form.hidden and state.at.value < self.problem.scale * self.problem.constant.loss / 2
        if self.spec.optimizer.learning_rate and state.updates and not has_learned:
            good = self._good_rate()
            mend = f"Try {good:.2g}, or the `auto` optimizer."
            # A network in a poor local minimum has moved a long way, and its rate is not to blame.
            if state.rate < good / 50 and (not self.form.hidden or state.at.value > 0.45 * state.worst_expected):
                notices.append(Notice(code="rate_too_low", message=f"The learning rate is too low to finish. {mend}"))
            if state.rate > 6 * good:
                notices.append(Notice(code="rate_too_high", message=f"The learning rate is too high to settle. {mend}"))
        return notices

    def _divergence(self, state: TextbookState) -> Failed:
        cause = f"The loss grew instead of falling: the learning rate {state.rate:.3g} is too high."
        return Failed("diverged", f"{cause} Try {min(self._good_rate(), state.rate / 3):.2g}, or the `auto` optimizer.")

    def _judge(self, state: TextbookState) -> TextbookState:
        tolerance = self.limits.tolerance
        if not tolerance or self.form.hidden or self.form.loss.kinked or not state.worth_validating:
            return state
        preconditioner = state.preconditioner or self._measure(state.at)
        gap = self._gap(state.at, preconditioner)
        if gap <= tolerance and self.form.loss_name != "squared":  # curvature has changed on the way
            preconditioner = self._measure(state.at)
            gap = self._gap(state.at, preconditioner)
        return state.replace(preconditioner=preconditioner, gap=gap, verdict="converged" if gap <= tolerance else None)

    def _measure(self, at: Evaluation) -> Preconditioner:
        at = self.objective.evaluate(at.parameters, with_diagonal=True)
        return precondition(self.objective, at, sample_rows(self.problem, at.effective_share))

    def _gap(self, at: Evaluation, preconditioner: Preconditioner) -> float:
        gain = abs(direction_from(at, self.problem, preconditioner, []).slope) / 2
        return gain * (1 if preconditioner.is_one_matrix else 10) / self.problem.magnitude(at.value)
