"""What a fit will ask of its worker's memory, so that it can be refused before it takes the worker down."""

from pydantic import ByteSize

from thalweg.shared.fitting.formulation import FitContext
from thalweg.shared.limits import enforce

_AT_REST = 400 * 2**20
_VECTORS = 70  # of the parameters' length: the optimizer's memory, the penalty's terms, and a checkpoint's copy


def enforce_memory(context: FitContext, threads: int) -> None:
    """Mapped shards do not count, as the system can drop them from memory."""
    spec, layout, rows = context.plan.spec, context.layout, context.survey.target.rows
    at_once = min(threads, layout.shards)
    needed = _AT_REST + 3 * at_once * layout.size(rows, int(context.sparse_entries)) // layout.shards  # to shuffle
    if spec.model.type == "tsne":
        needed += rows * (1500 + 200 * int(spec.model.perplexity)) + 8 * 70 * 6 * context.encoding.inputs
    else:
        needed += 8 * context.form.size * (_VECTORS + 8 * at_once)
        needed += 8 * (1 + layout.dense) ** 2 * (8 + 2 * at_once) * (spec.model.type == "linear")
    enforce(
        "memory",
        needed,
        f"The job needs about {ByteSize(needed).human_readable()} of memory",
        "Use fewer features, more shards or a smaller model.",
    )
