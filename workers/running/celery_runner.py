"""Job notifications through Redis and Celery.

The job's row is the source of truth. A message only wakes a worker, which then claims the next job or subtask from the
database. Redis therefore contains nothing confidential, and may lose or duplicate any message.
"""

import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from celery import Celery, signals

from editrules.errors import InputError
from workers.periodic import run_periodically
from workers.running.housekeeping import PERIOD_SECONDS, Housekeeper
from workers.running.worker import Worker
from workers.service_context import ServiceContext
from workers.settings import Settings
from workers.store import job_queue, subtasks

WAKE_TASK_NAME = "editrules.wake"
_MAX_WAKE_MESSAGES = 16  # for one set of subtasks; other idle workers poll within a second

logger = logging.getLogger(__name__)


class CeleryRunner:
    """A `Runner` that publishes its notifications to the broker, on a background thread."""

    def __init__(self, settings: Settings) -> None:
        url = settings.broker_url.get_secret_value() if settings.broker_url else ""
        if not url.startswith(("redis://", "rediss://", "redis+socket://")):
            raise InputError("EDITRULES_BROKER_URL must be set, and start with redis://, rediss:// or redis+socket://.")
        # Celery gives these variables precedence, so another application's would redirect the connections.
        for name in [name for name in os.environ if name.startswith("CELERY_")]:
            del os.environ[name]
        self.celery = Celery("editrules", broker=url, set_as_current=False)
        self.celery.conf.update(
            accept_content=["json"],
            broker_connection_max_retries=None,
            broker_connection_retry_on_startup=True,
            broker_channel_error_retry=True,
            broker_transport_options={"socket_connect_timeout": 2, "socket_timeout": 10},
            task_default_queue="editrules",
            task_ignore_result=True,
            task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
            # Together these keep a busy worker from holding a message that an idle one could act on.
            task_acks_late=True,
            worker_prefetch_multiplier=1,
            worker_cancel_long_running_tasks_on_connection_loss=False,
            worker_enable_remote_control=False,
        )
        self._publisher = ThreadPoolExecutor(max_workers=1)

    def notify_job(self, job_id: str) -> None:
        self._publisher.submit(self.publish_message, job_id)

    def notify_subtasks(self, count: int) -> None:
        """Wake up to `count` workers for a split job. Each then claims further subtasks without notification."""
        for _ in range(min(count, _MAX_WAKE_MESSAGES)):
            self._publisher.submit(self.publish_message)

    def publish_message(self, job_id: str | None = None) -> None:
        try:
            self.celery.send_task(WAKE_TASK_NAME, args=[job_id])
        except Exception:
            logger.warning("the broker is unreachable", extra={"job": job_id})

    def is_available(self) -> bool:
        try:
            with self.celery.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except Exception:
            return False
        return True

    def close(self) -> None:
        self._publisher.shutdown(wait=False, cancel_futures=True)


def run_celery_worker(context: ServiceContext) -> None:
    """Run a Celery worker until SIGTERM or SIGINT, then release any running job with its checkpoint."""
    with (
        closing(CeleryRunner(context.settings)) as runner,
        closing(Worker(context, runner.notify_subtasks)) as worker,
    ):

        @runner.celery.task(name=WAKE_TASK_NAME, shared=False)
        def drain_queue(job_id: str | None) -> None:
            worker.drain_queue()

        def republish_if_idle() -> None:
            # Only an idle worker publishes, so messages do not accumulate while the queue is long.
            if not worker.is_busy and (
                job_queue.has_waiting_job(context.database) or subtasks.find_job_with_waiting_subtasks(context.database)
            ):
                runner.publish_message()

        signals.setup_logging.connect(lambda **_: None, weak=False)  # Celery would replace our formatter.
        signals.worker_ready.connect(lambda **_: logger.info("worker ready"), weak=False)
        signals.worker_shutting_down.connect(lambda **_: worker.stop_event.set(), weak=False)
        with Housekeeper(context).run_in_background(), run_periodically(PERIOD_SECONDS, republish_if_idle):
            runner.celery.Worker(
                pool="solo",
                concurrency=1,
                quiet=True,
                redirect_stdouts=False,
                without_gossip=True,
                without_heartbeat=True,
                without_mingle=True,
            ).start()
