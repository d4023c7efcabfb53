"""Logging to standard error: plain text on a terminal, and otherwise one JSON object per line."""

import logging
import sys

import structlog

log: structlog.stdlib.BoundLogger = structlog.get_logger("thalweg")


def configure_logs(quiet: bool = False) -> None:
    """Set up logging. Other libraries log only warnings and errors, and with `quiet` so does Thalweg."""
    shared_processors: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        [*shared_processors, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        cache_logger_on_first_use=True,
    )
    plain = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    renderer = plain if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=shared_processors))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("thalweg").setLevel(logging.WARNING if quiet else logging.INFO)
