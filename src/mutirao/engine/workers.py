"""A node's two Procrastinate workers: one takes runs, and the other keeps house however full the first is.

They have a thread and an event loop of their own, so that a busy engine misses no heartbeat. Each job's work is done
on the engine's loop.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import TYPE_CHECKING, Any, LiteralString

from procrastinate import App, JobContext, PsycopgConnector
from procrastinate.connector import BaseConnector, Notify
from procrastinate.exceptions import ConnectorException, UniqueViolation
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager, get_channel_for_queues
from psycopg import AsyncConnection
from psycopg.errors import RaiseException

from mutirao.core.logs import silence
from mutirao.store import jobs
from mutirao.store.storage import Outage

if TYPE_CHECKING:
    from mutirao.engine.node import Node

_POLL_SECONDS = 0.25  # nothing notifies a node that was too busy to fetch
_BUSY_SECONDS, _HUNG_SECONDS = 5, 90  # without a tick of the engine. It may wait a minute for the write lock
_FORGET_SECONDS = 24 * 3600
_NEXT_IN_LANE = """SELECT pg_notify(%(channel)s || queue_name, %(news)s) FROM procrastinate_jobs
    WHERE lock = %(lock)s AND status = 'todo'"""


async def _commit_at_once(connection: AsyncConnection[Any]) -> None:
    """A node that froze between a statement and its commit would keep its locks, and stop every other's sweep."""
    await connection.set_autocommit(True)


class _Connector(PsycopgConnector):
    """After a failed query a worker would hold its jobs with no heartbeat, or leave a lane locked. So we all leave."""

    def __init__(self, conninfo: str, on_loss: Callable[[], object]) -> None:
        super().__init__(conninfo=conninfo, min_size=1, max_size=3, timeout=4, configure=_commit_at_once)
        self._on_loss = on_loss

    async def _watching[T](self, query: Awaitable[T]) -> T:
        try:
            return await query
        except ConnectorException as error:
            if not (isinstance(error, UniqueViolation) or isinstance(error.__cause__, RaiseException)):  # a lost race
                self._on_loss()
            raise

    async def execute_query_async(self, query: LiteralString, **arguments: Any) -> None:
        await self._watching(super().execute_query_async(query, **arguments))

    async def execute_query_one_async(self, query: LiteralString, **arguments: Any) -> dict[str, Any]:
        return dict(await self._watching(super().execute_query_one_async(query, **arguments)))

    async def listen_notify(self, on_notification: Notify, channels: Iterable[str]) -> None:
        await self._watching(super().listen_notify(on_notification, channels))


class _Manager(JobManager):
    def __init__(self, connector: BaseConnector, node: Node) -> None:
        super().__init__(connector)
        self._node = node
        self.worker_ids: list[int] = []

    def _engine_silence(self) -> float:
        return time.monotonic() - self._node.ticked_at

    async def register_worker(self) -> int:
        self.worker_ids.append(worker_id := await super().register_worker())
        return worker_id

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        """A node that drains is given no job. Stopping its worker instead would stop its heartbeat."""
        with suppress(ConnectorException):  # the connector has reported it, and a worker would only log it again
            if self._node.is_taking and self._engine_silence() < _BUSY_SECONDS:
                return await super().fetch_job(queues, worker_id)
        return None

    async def update_heartbeat(self, worker_id: int) -> None:
        if self._engine_silence() < _HUNG_SECONDS:
            await super().update_heartbeat(worker_id)

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        with suppress(ConnectorException):  # another node may have ended it
            await super().finish_job(job, status, delete_job)
            if job.lock:  # Procrastinate tells no other worker of a lock that has come free
                (channel,), news = get_channel_for_queues([""]), json.dumps({"type": "job_inserted"})
                await self.connector.execute_query_async(_NEXT_IN_LANE, channel=channel, news=news, lock=job.lock)


class Workers:
    def __init__(self, node: Node, conninfo: str) -> None:
        self._node, self._home = node, node.db.home
        self._engine_loop = asyncio.get_running_loop()
        self._app = App(connector=_Connector(conninfo, self._report_loss))
        self._manager = self._app.job_manager = _Manager(self._app.connector, node)
        self._app.task(name=jobs.ADVANCE, pass_context=True)(self._advance)
        self._app.task(name=jobs.DISPATCH)(self._dispatch)
        sweep = self._app.task(name="sweep", queue=jobs.DISPATCH, queueing_lock="sweep")(self._sweep)
        self._app.periodic(cron="* * * * * *")(sweep)
        self._closing: Future[None] = Future()
        self._closed: Future[None] = Future()
        silence("procrastinate", "psycopg")  # the node says once what they would say at every try

    @property
    def ids(self) -> list[int]:
        return self._manager.worker_ids

    def start(self) -> None:
        Thread(target=asyncio.run, args=(self._serve(),), name="procrastinate", daemon=True).start()

    async def close(self, seconds: float) -> None:
        self._closing.set_result(None)
        await asyncio.wait([asyncio.wrap_future(self._closed)], timeout=seconds)

    async def _serve(self) -> None:
        try:
            async with self._app.open_async():
                workers = [
                    self._work([jobs.ANY_NODE, self._node.db.node], self._home.concurrency),
                    self._work([jobs.DISPATCH], 1),
                ]
                await asyncio.wait([*workers, asyncio.wrap_future(self._closing)], return_when=asyncio.FIRST_COMPLETED)
                self._report_loss()
                for worker in workers:
                    worker.cancel()
                await asyncio.gather(*workers, return_exceptions=True)
        except Exception:  # the pool could not be opened
            self._report_loss()
        finally:
            self._closed.set_result(None)

    def _work(self, queues: list[str], concurrency: int) -> asyncio.Task[None]:
        worker = self._app.run_worker_async(
            queues=queues,
            concurrency=concurrency,
            delete_jobs="always",
            install_signal_handlers=False,
            fetch_job_polling_interval=_POLL_SECONDS,
            update_heartbeat_interval=self._home.node_timeout / 10,
            stalled_worker_timeout=_FORGET_SECONDS,  # `_sweep` judges who is dead
        )
        return asyncio.create_task(worker)

    def _report_loss(self) -> None:
        if not self._closing.done():
            self._engine_loop.call_soon_threadsafe(self._node.hear, Outage("The queue cannot be reached."))

    async def _on_engine[T](self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._engine_loop))

    async def _advance(self, context: JobContext, /, **run: Any) -> None:
        await self._on_engine(self._node.advance(context.job.id or 0, **run))

    async def _dispatch(self) -> None:
        await self._on_engine(self._node.dispatch())

    async def _sweep(self, timestamp: int) -> None:
        """A stalled job is ended and not retried, or its old worker could wake and finish it under the new one."""
        patience = await self._on_engine(self._node.keep_house())
        for job in await self._manager.get_stalled_jobs(seconds_since_heartbeat=patience):
            await self._manager.finish_job(job, Status.FAILED, delete_job=True)
        await self._dispatch()
