"""The former name of counts.py, under which api/submission.py imports it."""

from thalweg.shared.store.db.counts import queued_jobs

__all__ = ["queued_jobs"]
