"""Keeping malformed requests out of our HTTP servers' logs."""

import logging

from aiohttp import http_exceptions


def drop_bad_requests() -> None:
    """Filter aiohttp's log, which would quote a malformed request in full, keys included."""

    def keep(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return not isinstance(error, http_exceptions.HttpProcessingError)

    logging.getLogger("aiohttp.server").addFilter(keep)
