"""Frees the tasks of workers that have died. Every API and worker process runs one."""

import math
import threading
import time

from thalweg.shared.errors import StorageFull, Unavailable
from thalweg.shared.logs import log
from thalweg.shared.store.scheduler import janitor, tasks
from thalweg.shared.store.store import Store

_COLLECT_SECONDS = 3600


def beat_seconds(store: Store) -> float:
    """Return how often workers renew their leases."""
    return min(1.0, store.settings.lease_seconds / 10)


def reconcile(store: Store, stopping: threading.Event) -> None:
    """Keep freeing the tasks whose leases have run out, until `stopping` is set."""
    beat = beat_seconds(store)
    reached_since = last_reached = math.inf
    while not stopping.wait(beat / 2):
        try:
            began = time.monotonic()
            # After an outage no lease expires until living workers have had time to renew theirs.
            if began - reached_since > 3 * beat and began - last_reached < 2 * beat:
                for subject in tasks.release_expired(store):
                    log.warning("lease_expired", subject=subject)
            else:
                tasks.is_work_waiting(store, "")  # Any query tells whether the database answers.
                if math.isinf(reached_since) or began - last_reached >= 2 * beat:
                    reached_since = time.monotonic()
            last_reached = began
        except (Unavailable, StorageFull):
            reached_since = math.inf
        except Exception:
            log.exception("reconciler_failed")


def tidy(store: Store, stopping: threading.Event) -> None:
    """Keep running the janitor, until `stopping` is set."""
    collect_at = time.monotonic() + 60
    while not stopping.wait(store.settings.lease_seconds / 2):
        try:
            janitor.expire_datasets(store)
            if time.monotonic() > collect_at:
                collect_at += _COLLECT_SECONDS
                janitor.collect(store)
        except (Unavailable, StorageFull):
            continue
        except Exception:
            log.exception("janitor_failed")
