"""Logging: one format, JSON or text, with the request's id added and API keys redacted."""

import atexit
import logging
import re
import sys
from collections.abc import Callable
from functools import cache
from logging.handlers import QueueListener
from queue import SimpleQueue
from typing import TextIO

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from app import request_context
from app.settings import Settings

_LOGGERS = ("fencepost", "uvicorn")
_WORD_PART = 4
# Beyond these, new lines are dropped.
_MOST_WAITING_LINES = 100_000


class LogQueue(QueueListener):
    """A sink for log lines that writes from its own thread, so that a full pipe cannot block the event loop."""

    def __init__(self, stream: TextIO) -> None:
        self._waiting = SimpleQueue[logging.LogRecord]()
        super().__init__(self._waiting, logging.StreamHandler(stream))
        self.start()
        atexit.register(self.stop)

    def info(self, line: str) -> None:
        if self._waiting.qsize() < _MOST_WAITING_LINES:
            self._waiting.put(logging.makeLogRecord({"msg": line}))


_queue_for = cache(LogQueue)


def secrets_of(settings: Settings) -> list[str]:
    """The keys to redact, longest first, since one key may hold another."""
    keys = {key.get_secret_value() for key in (*settings.api_keys, *settings.admin_keys)}
    return sorted(keys - {""}, key=len, reverse=True)


def _add_request_id(_: WrappedLogger, __: str, line: EventDict) -> EventDict:
    if request_id := request_context.current().request_id:
        line["request_id"] = request_id
    return line


def _on_free_text(change: Callable[[str], str]) -> Processor:
    """A processor that changes the only fields that can hold a caller's text."""

    def process(_: WrappedLogger, __: str, line: EventDict) -> EventDict:
        line.update((field, change(str(line[field]))) for field in ("event", "exception", "model") if field in line)
        return line

    return process


def _escape(text: str) -> str:
    """Escapes control characters and indents further lines, against log injection."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else "\n    " if each == "\n" else ascii(each)[1:-1] for each in text)


def redactor(settings: Settings) -> Callable[[str], str]:
    """A function that replaces each key in a text."""
    # A key of a few letters is part of ordinary words, which would become unreadable and give it away.
    secrets = [
        re.compile(rf"(?<![A-Za-z]){re.escape(each)}(?![A-Za-z])" if len(each) <= _WORD_PART else re.escape(each))
        for each in secrets_of(settings)
    ]

    def redact(text: str) -> str:
        for secret in secrets:
            text = secret.sub("[key]", text)
        return text

    return redact


def _processors(settings: Settings) -> list[Processor]:
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso", utc=True),
        _add_request_id,
        structlog.processors.format_exc_info,
        _on_free_text(redactor(settings)),
    ]
    if (settings.log_format or ("text" if sys.stderr.isatty() else "json")) == "json":
        return [*shared, structlog.processors.JSONRenderer()]
    console = structlog.dev.ConsoleRenderer(
        colors=False, sort_keys=False, exception_formatter=structlog.dev.plain_traceback
    )
    return [*shared, _on_free_text(_escape), console]


def install(settings: Settings) -> structlog.typing.FilteringBoundLogger:
    """Takes over our logger and uvicorn's. Returns the access log's logger, which never blocks."""
    processors = _processors(settings)
    formatter = structlog.stdlib.ProcessorFormatter(
        processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *processors]
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter)
    for logger in map(logging.getLogger, _LOGGERS):
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logger.level or logging.INFO)
    # Its lines have the path and the query, where a client may have put a key.
    logging.getLogger("uvicorn.access").disabled = True
    bound = structlog.make_filtering_bound_logger(logging.INFO)
    return bound(_queue_for(sys.stderr), processors, {})  # type: ignore[call-arg]
