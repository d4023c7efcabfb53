"""The Celery queue. A message carries nothing: it wakes a worker, which asks the database for work."""

import time

from celery import Celery
from kombu.exceptions import KombuError

from thalweg.shared.errors import Unavailable
from thalweg.shared.logs import log
from thalweg.shared.settings import Settings

WAKE = "thalweg.wake"


class Queue:
    def __init__(self, settings: Settings) -> None:
        self.app = Celery("thalweg", set_as_current=False, fixups=[])
        self.app.conf.update(
            task_default_queue="thalweg",
            task_ignore_result=True,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_redirect_stdouts=False,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,  # as when Redis fails over
        )
        self._errors: tuple[type[Exception], ...] = (KombuError, OSError)
        if url := settings.broker_url:
            from redis import RedisError  # slow to import

            self._errors += (RedisError,)
            if url.startswith("rediss:") and "ssl_cert_reqs=" not in url:  # else kombu trusts any certificate
                url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
            self.app.conf.broker_url = url
            options = {"socket_connect_timeout": 1, "socket_timeout": 5, "max_retries": 0}
        else:
            self.app.conf.broker_url = "folder://localhost"
            self.app.conf.broker_transport = "thalweg.shared.store.scheduler.folder_transport:Transport"
            options = {"folder": str(settings.in_home("queue"))}  # type: ignore[dict-item]
        self.app.conf.broker_transport_options = options
        self._quiet_until = 0.0

    def wake(self, workers: int = 1) -> None:
        """Call after the commit. A message that is lost costs only time, as the reconciler sends more."""
        if time.monotonic() < self._quiet_until:
            return
        try:
            for _ in range(workers):
                self.app.send_task(WAKE, ignore_result=True)
        except self._errors as error:
            self._quiet_until = time.monotonic() + 1
            log.warning("broker_unavailable", cause=type(error).__name__)

    def check(self) -> None:
        try:
            with self.app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except self._errors as error:
            raise Unavailable("broker_unavailable", "The broker does not answer.") from error
