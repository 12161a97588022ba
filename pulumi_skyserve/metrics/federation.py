"""What `/gpu-metrics` serves: GPU and node series from each cluster's own Prometheus."""

import functools
import io
import ssl
import time
from collections.abc import Iterator, Mapping
from typing import cast

import httpx
from prometheus_client import parser
from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample

from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.metrics import families, parallel_reads

_GPU = 'resource=~"nvidia_com_gpu|amd_com_gpu"'
_CONTAINER = 'container!="",container!="POD"'
SELECTORS = (
    '{__name__=~"DCGM_.*"}',
    "node_memory_MemAvailable_bytes",
    "node_memory_MemTotal_bytes",
    'node_cpu_seconds_total{mode="idle"}',
    f"container_cpu_usage_seconds_total{{{_CONTAINER}}}",
    f"container_memory_working_set_bytes{{{_CONTAINER}}}",
    "kube_pod_labels",
    f"kube_pod_container_resource_requests{{{_GPU}}}",
    f"kube_node_status_allocatable{{{_GPU}}}",
)
MAX_BODY_BYTES = 64 << 20
_MOST_REDIRECTS = 10


class Federation:
    """A prometheus-client collector. `sources` maps a cluster's name to its Prometheus's URL."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._labels = {name: f"the GPU source {name!r}" for name in sorted(sources)}
        self._seconds: dict[str, float] = {}
        self._client = httpx.Client(
            headers={"Accept": "text/plain;version=0.0.4"},
            verify=ssl.create_default_context(),
            follow_redirects=True,  # httpx keeps a login from any other origin.
            max_redirects=_MOST_REDIRECTS,
            trust_env=False,  # Like Prometheus, go to a target directly.
            # A source may close a kept connection just as it is used, and would count as down.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )
        readers = {
            label: functools.partial(self._read, name, sources[name])
            for name, label in self._labels.items()
        }
        self._readers = parallel_reads.Readers(readers)

    def collect(self, seconds: float = parallel_reads.DEADLINE_SECONDS) -> list[Metric]:
        answers = self._readers.read(seconds)
        up = families.gauge("gpu_source_up", "1 if the source answered.", "cluster")
        duration = families.gauge(
            "gpu_source_scrape_duration_seconds", "Time taken to read the source.", "cluster"
        )
        merged: dict[str, Metric] = {}
        for name, label in self._labels.items():
            up.add_metric([name], label in answers)
            samples, took = answers.get(label, ((), self._seconds.get(name, seconds)))
            duration.add_metric([name], took)
            for sample in samples:
                if sample.name not in merged:
                    merged[sample.name] = Metric(sample.name, "From a GPU source.", "unknown")
                merged[sample.name].samples.append(sample)
        return list({**merged, up.name: up, duration.name: duration}.values())

    def close(self) -> None:
        self._client.close()

    def _read(self, name: str, url: str, seconds: float) -> tuple[list[Sample], float]:
        started = time.monotonic()
        self._seconds.pop(name, None)
        try:
            body = self._download(url, started + seconds)
            samples = [_in_cluster(name, sample) for sample in _parse(body, started + seconds)]
        finally:
            took = self._seconds[name] = time.monotonic() - started
        return samples, took

    def _download(self, url: str, deadline: float) -> bytes:
        """Errors are put in our own words, as the library's quote the URL."""
        body = bytearray()
        timeout = max(0.001, deadline - time.monotonic())
        try:
            with self._client.stream("GET", _federate_url(url), timeout=timeout) as reply:
                if reply.status_code != 200:
                    raise SkyServeError(f"it answered /federate with HTTP {reply.status_code}")
                for chunk in reply.iter_bytes():
                    body += chunk
                    _check(deadline)
                    if len(body) > MAX_BODY_BYTES:
                        raise SkyServeError(f"its reply is over {MAX_BODY_BYTES >> 20} MiB")
        except httpx.TimeoutException:
            raise parallel_reads.LateError from None
        except httpx.TooManyRedirects:
            raise SkyServeError(f"it redirects more than {_MOST_REDIRECTS} times") from None
        except httpx.ConnectError as error:
            raise SkyServeError(f"no connection ({error})") from None
        return bytes(body)


def _federate_url(base: str) -> httpx.URL:
    url = httpx.URL(base)
    path = url.raw_path.decode().partition("?")[0].rstrip("/").removesuffix("/federate")
    params = [*url.params.multi_items(), *(("match[]", selector) for selector in SELECTORS)]
    return url.copy_with(path=f"{path}/federate", params=tuple(params))


def _parse(body: bytes, deadline: float) -> Iterator[Sample]:
    """Skip `# TYPE` lines, as sources may disagree on them and the parser renames counters."""

    def lines() -> Iterator[str]:
        for line in io.BytesIO(body):
            _check(deadline)
            if not line.lstrip().startswith(b"#"):
                yield line.decode()

    try:
        for family in parser.text_fd_to_metric_families(cast(io.StringIO, lines())):
            for sample in family.samples:
                # Whatever can't be written later must fail now, as this source's fault alone.
                stamp = sample.timestamp
                if stamp is not None and not abs(float(stamp)) < 2**63 / 1000:
                    raise ValueError
                yield sample._replace(value=float(sample.value))
    except (ValueError, IndexError, OverflowError):
        raise SkyServeError("its reply is not in Prometheus's text format") from None


def _in_cluster(name: str, sample: Sample) -> Sample:
    labels = dict(sample.labels)
    if own := labels.get("cluster"):
        moved = "exported_cluster"
        while labels.get(moved):
            moved = f"exported_{moved}"
        labels[moved] = own
    return sample._replace(labels={**labels, "cluster": name})


def _check(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise parallel_reads.LateError
