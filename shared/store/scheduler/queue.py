"""Sends Celery messages. Each one names a kind of task and its subject, such as `thalweg.fit(job_id)`.

The task's row in the database is what counts. A message only makes it start sooner than the next poll would.
"""

import time
from collections.abc import Sequence
from typing import Any

from celery import Celery
from kombu.exceptions import KombuError

from thalweg.shared.errors import Unavailable
from thalweg.shared.logs import log
from thalweg.shared.settings import Settings
from thalweg.shared.spec.status import QueueName
from thalweg.shared.store.db.outbox import Message

# In each queue. Dropping further messages delays nothing: only a queue whose workers are all busy fills up,
# and a worker claims from the database until nothing waits.
MAX_MESSAGES = 64


class Queue:
    def __init__(self, settings: Settings) -> None:
        self.app = Celery("thalweg", set_as_current=False, fixups=[])
        self.app.conf.update(
            task_default_queue=QueueName.QUICK.value,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            worker_redirect_stdouts=False,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,  # Channel errors occur while Redis fails over.
        )
        self._errors: tuple[type[Exception], ...] = (KombuError, OSError)
        options: dict[str, Any]
        if url := settings.broker_url:
            from redis import RedisError  # slow to import

            self._errors += (RedisError,)
            if url.startswith("rediss:") and "ssl_cert_reqs=" not in url:  # Without it, kombu trusts any certificate.
                url += f"{'&' if '?' in url else '?'}ssl_cert_reqs=required"
            self.app.conf.broker_url = url
            # Leases recover a dead worker's task, so Redis need not keep unacknowledged messages to deliver again.
            options = {"socket_connect_timeout": 1, "socket_timeout": 5, "max_retries": 0, "ack_emulation": False}
        else:
            self.app.conf.broker_url = "folder://localhost"
            self.app.conf.broker_transport = "thalweg.shared.store.scheduler.folder_transport:Transport"
            options = {"folder": str(settings.in_home("queue"))}
        self.app.conf.broker_transport_options = options
        self._retry_at = 0.0

    def send(self, messages: Sequence[Message]) -> None:
        """Send as many of the messages as their queues have room for. This never raises, as it follows a commit."""
        if not messages or (began := time.monotonic()) < self._retry_at:
            return
        try:
            self._publish(messages)
        except Exception as error:
            # A broker that hangs may take at most a tenth of this process's time.
            self._retry_at = time.monotonic() + max(1, 10 * (time.monotonic() - began))
            log.warning("broker_unavailable", cause=type(error).__name__)

    def _publish(self, messages: Sequence[Message]) -> None:
        with self.app.producer_or_acquire() as producer:
            for queue in QueueName:
                if wanted := [message for message in messages if message.kind.queue is queue]:
                    room = MAX_MESSAGES - producer.channel.queue_declare(queue.value).message_count
                    for kind, subject in wanted[: max(room, 0)]:
                        self.app.send_task(
                            kind.celery_name, [subject], queue=queue.value, producer=producer, ignore_result=True
                        )

    def check(self) -> None:
        """Raise `Unavailable` if the broker does not answer."""
        try:
            with self.app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except self._errors as error:
            raise Unavailable("broker_unavailable", "The broker does not answer.") from error
