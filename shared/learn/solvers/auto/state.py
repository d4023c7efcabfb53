"""What `auto` carries from one step to the next."""

import math

from thalweg.shared.learn.objective import Evaluation
from thalweg.shared.learn.solvers.auto.batches import Batch
from thalweg.shared.learn.solvers.auto.direction import Direction
from thalweg.shared.learn.solvers.auto.lbfgs import Secant
from thalweg.shared.learn.solvers.preconditioner import Preconditioner
from thalweg.shared.learn.solvers.solver import State


class AutoState(State):
    batch: Batch | None = None  # during the first phase
    smoothing: float = 0.0  # the width over which kinks are rounded off
    preconditioner: Preconditioner | None = None
    measured_at: Evaluation | None = None  # where the preconditioner's curvature was measured
    measurements: int = 0
    steps_since_measured: int = 0
    sample_factor: float = 1.0  # how many times the usual rows the curvature is measured on
    secants: list[Secant] = []
    direction: Direction | None = None  # of the next step
    best_gap: float = math.inf
    steps_since_best: int = 0
    slow_steps: int = 0  # Newton steps in a row that gained too little for a finite optimum
