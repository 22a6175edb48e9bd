"""Warnings need solving, which may be slow. It runs in a process of its own, which a later edit can stop."""

import asyncio
import multiprocessing
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from emlpc import pipeline
from emlpc.diagnostics import Diagnostic, Source
from emlpc.diagnostics.limits import Limit, limits


class Checker:
    """One file at a time. The process stays between files, and with it what it has solved."""

    def __init__(self) -> None:
        self._limits = {limit: limit.current for limit in Limit}
        self._turn = asyncio.Lock()
        self._worker: tuple[BaseProcess, Connection] | None = None

    async def check(self, source: Source, **options: Any) -> list[Diagnostic] | None:
        """What `pipeline.check` gives, or None if the process dies. Cancelling this stops the process."""
        async with self._turn:
            _, connection = self._worker or self._start()
            try:
                return await asyncio.to_thread(_exchange, connection, (source, options))
            except (EOFError, OSError):
                self.stop()
                return None
            except asyncio.CancelledError:
                self.stop()
                raise

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs, self._limits), daemon=True)
        process.start()
        theirs.close()
        self._worker = process, ours
        return self._worker

    def stop(self) -> None:
        if self._worker:
            (process, _), self._worker = self._worker, None
            process.kill()
            process.join()


def _exchange(connection: Connection, request: object) -> list[Diagnostic]:
    connection.send(request)
    return connection.recv()


def _serve(connection: Connection, chosen: Mapping[Limit, int]) -> None:
    with limits(chosen), suppress(EOFError, ConnectionError, KeyboardInterrupt):
        while True:
            source, options = connection.recv()
            connection.send(pipeline.check(source, **options))
