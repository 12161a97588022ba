"""Finding each cloud's catalog: in a folder, in `sky`'s cache, or at a URL."""

import contextlib
import functools
import hashlib
import os
import threading
import time
from concurrent import futures
from pathlib import Path

import platformdirs

from pulumi_skyserve.pricing.catalog import Catalog, UnpricedError
from pulumi_skyserve.task.errors import printable
from pulumi_skyserve.task.normal.infra import CLOUDS
from pulumi_skyserve.task.text.reading import decode

PUBLIC = "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8"
MIRROR = "https://skypilot-catalog.s3.us-east-1.amazonaws.com/catalogs/v8"
#: A URL can't be listed, so a task that names no cloud is priced on these.
_DEFAULT_CLOUDS = ("aws", "azure", "gcp", "lambda")

_SKYS_CACHE = "~/.sky/catalogs/v8"
_FRESH_SECONDS = 7 * 3600
_RETRY_SECONDS = 900
_OLD_DAYS = 7
_SILENCE_SECONDS, _FETCH_SECONDS = 3, 10
_MOST_BYTES = 64 << 20
#: A run's resources are planned at once, and should share one download and one reading.
_reading = threading.Lock()


def catalogs(named: str, cloud: str | None) -> dict[str, Catalog]:
    """The catalog of this cloud, or of all that there are. Raises if there is none to be had."""
    is_url = named.startswith(("http://", "https://"))
    folder = Path(os.path.expanduser(named or _SKYS_CACHE))
    paths = {name: folder / name / "vms.csv" for name in ([cloud] if cloud else CLOUDS)}
    on_disk = {name: path for name, path in paths.items() if os.path.isfile(path)}
    with _reading:
        if on_disk and not is_url:
            return {
                name: _read(path, str(path), is_cache=not named) for name, path in on_disk.items()
            }
        if named and not is_url:
            raise UnpricedError(
                f"there is no {printable(str(folder))}/{cloud or '<cloud>'}/vms.csv"
            )
        return _fetched((named or PUBLIC).rstrip("/"), [cloud] if cloud else list(_DEFAULT_CLOUDS))


def _fetched(base: str, clouds: list[str]) -> dict[str, Catalog]:
    urls = [f"{base}/{cloud}/vms.csv" for cloud in clouds]
    period = time.monotonic() // _RETRY_SECONDS
    with futures.ThreadPoolExecutor() as threads:
        errors = list(threads.map(lambda url: _refresh(url, period), urls))
    found = {
        cloud: _read(_cached(url), url, is_cache=True)
        for cloud, url in zip(clouds, urls, strict=True)
        if os.path.isfile(_cached(url))
    }
    if not found:
        raise UnpricedError(f"{printable(urls[0])} could not be fetched: {errors[0]}")
    return found


@functools.lru_cache(maxsize=64)
def _refresh(url: str, _period: float) -> str:
    """Update the cached copy, and return what went wrong. Each URL is tried once in a period."""
    path = _cached(url)
    with contextlib.suppress(OSError):
        if time.time() - path.stat().st_mtime < _FRESH_SECONDS:
            return ""
    error = _download(url, path)
    if error and url.startswith(f"{PUBLIC}/"):
        again = _download(MIRROR + url.removeprefix(PUBLIC), path)
        return again and f"{error}; nor could its mirror: {again}"
    return error


def _download(url: str, path: Path) -> str:
    import httpx  # It is slow to import, and most runs fetch nothing.

    deadline, data = time.monotonic() + _FETCH_SECONDS, bytearray()
    try:
        with httpx.stream("GET", url, timeout=_SILENCE_SECONDS, follow_redirects=True) as reply:
            if reply.status_code != httpx.codes.OK:
                return f"it answered {reply.status_code}"
            for chunk in reply.iter_bytes():
                data += chunk
                if time.monotonic() > deadline or len(data) > _MOST_BYTES:
                    return f"it took over {_FETCH_SECONDS} s, or has over {_MOST_BYTES >> 20} MiB"
        Catalog(decode(bytes(data))[0], "the reply")  # A login page must not replace a good copy.
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(data)
        draft.replace(path)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError, UnpricedError) as error:
        return str(error) or type(error).__name__
    return ""


def _cached(url: str) -> Path:
    name = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
    return Path(platformdirs.user_cache_dir("pulumi-skyserve"), "prices", f"{name}.csv")


def _read(path: Path, origin: str, is_cache: bool) -> Catalog:
    try:
        status = path.stat()
        if status.st_size > _MOST_BYTES:
            raise UnpricedError(f"{printable(origin)} is over the limit of {_MOST_BYTES >> 20} MiB")
        days = int((time.time() - status.st_mtime) / 86400)
        days_old = days if is_cache and days >= _OLD_DAYS else 0
        return _load(path, status.st_mtime_ns, printable(origin), days_old)
    except OSError as error:
        raise UnpricedError(f"{printable(origin)} can't be read: {error.strerror}") from None


@functools.lru_cache(maxsize=32)
def _load(path: Path, _modified: int, origin: str, days_old: int) -> Catalog:
    try:
        return Catalog(decode(path.read_bytes())[0], origin, days_old)
    except UnicodeError:
        raise UnpricedError(f"{origin} is not text. Save it as CSV in UTF-8") from None
