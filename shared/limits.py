"""Stated limits, well above real use. Each is a setting, THALWEG_MAX_<NAME>, and a refusal names it."""

import os
from functools import cache
from pathlib import Path

from pydantic import ByteSize, Field, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, SettingsConfigDict

from thalweg.shared.errors import Invalid, ThalwegError


def _machines_memory() -> ByteSize:
    group = Path("/sys/fs/cgroup/memory.max")  # a container's share
    allowed = group.read_text().strip() if group.exists() else ""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return ByteSize(min(installed, int(allowed)) if allowed.isdigit() else installed)


class Limits(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="THALWEG_MAX_", env_ignore_empty=True)

    upload_size: ByteSize = ByteSize(100 * 2**30)
    unpacked_size: ByteSize = ByteSize(100 * 2**30)
    document_size: ByteSize = ByteSize(256 * 2**20)  # of files that are read whole: JSON, and xlsx unpacked
    request_size: ByteSize = ByteSize(64 * 2**20)
    line_size: ByteSize = ByteSize(2 * 2**20)
    json_depth: PositiveInt = 32
    inline_rows: PositiveInt = 1_000_000
    columns: PositiveInt = 10_000
    numeric_features: PositiveInt = 4096
    levels: PositiveInt = 1_000_000
    classes: PositiveInt = 1000
    parameters: PositiveInt = 30_000_000
    sweep_jobs: PositiveInt = 2000
    queued_jobs: PositiveInt = 100_000
    job_seconds: PositiveFloat = 24 * 3600
    memory: ByteSize = Field(default_factory=_machines_memory)


@cache
def limits() -> Limits:
    return Limits()


def over_limit(name: str, what: str, mend: str = "", kind: type[ThalwegError] = Invalid) -> ThalwegError:
    limit = getattr(limits(), name)
    shown = limit.human_readable() if isinstance(limit, ByteSize) else f"{limit:,.0f}"
    return kind(f"over_max_{name}", f"{what}, over the limit of {shown} (THALWEG_MAX_{name.upper()}). {mend}".strip())


def enforce(name: str, amount: float, what: str, mend: str = "", kind: type[ThalwegError] = Invalid) -> None:
    if amount > getattr(limits(), name):
        raise over_limit(name, what, mend, kind)


def enforce_depth(value: object, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        enforce("json_depth", depth, "The JSON is nested too deeply")
        for item in value.values() if isinstance(value, dict) else value:
            enforce_depth(item, depth + 1)
