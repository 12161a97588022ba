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

from pulumi_skyserve import exposition
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.metrics import polling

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
    """A prometheus-client collector. `urls` maps a cluster's name to its Prometheus's URL."""

    def __init__(self, urls: Mapping[str, str]) -> None:
        read = functools.partial(_read, ssl.create_default_context())
        self._pollers = {
            name: polling.Poller(f"the GPU source {name!r}", functools.partial(read, name, url))
            for name, url in sorted(urls.items())
        }

    def collect(self, seconds: float = polling.DEADLINE_SECONDS) -> list[Metric]:
        polling.refresh(self._pollers.values(), seconds)
        up = exposition.gauge("gpu_source_up", "1 if the source answered.", "cluster")
        duration = exposition.gauge(
            "gpu_source_scrape_duration_seconds", "Time taken to read the source.", "cluster"
        )
        merged: dict[str, Metric] = {}
        for name, poller in self._pollers.items():
            samples = poller.current
            up.add_metric([name], samples is not None)
            duration.add_metric([name], poller.duration or seconds)
            for sample in samples or ():
                if sample.name not in merged:
                    merged[sample.name] = Metric(sample.name, "From a GPU source.", "unknown")
                merged[sample.name].samples.append(sample)
        return list({**merged, up.name: up, duration.name: duration}.values())


def _read(trusted: ssl.SSLContext, name: str, url: str) -> list[Sample]:
    """Each read has its own connection, as a source may close a kept one just as it is used."""
    client = httpx.Client(
        headers={"Accept": "text/plain;version=0.0.4"},
        verify=trusted,
        follow_redirects=True,  # httpx sends a login to no other origin.
        max_redirects=_MOST_REDIRECTS,
        timeout=polling.READ_SECONDS,
        trust_env=False,  # Like Prometheus, go to a target directly.
    )
    body, deadline = bytearray(), time.monotonic() + polling.READ_SECONDS
    try:
        with client, client.stream("GET", _federate_url(url)) as reply:
            if reply.status_code != 200:
                raise SkyServeError(f"it answered /federate with HTTP {reply.status_code}")
            for chunk in reply.iter_bytes():
                body += chunk
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("")
                if len(body) > MAX_BODY_BYTES:
                    raise SkyServeError(f"its reply is over {MAX_BODY_BYTES >> 20} MiB")
    except httpx.TimeoutException:  # The library's messages can quote the URL, so we word our own.
        raise SkyServeError(f"no whole answer in {polling.READ_SECONDS:g} s") from None
    except httpx.TooManyRedirects:
        raise SkyServeError(f"it redirects more than {_MOST_REDIRECTS} times") from None
    except httpx.ConnectError as error:
        raise SkyServeError(f"no connection ({error})") from None
    return [_in_cluster(name, sample) for sample in _parse(bytes(body))]


def _federate_url(base: str) -> httpx.URL:
    url = httpx.URL(base)
    path = url.raw_path.decode().partition("?")[0].rstrip("/").removesuffix("/federate")
    params = [*url.params.multi_items(), *(("match[]", selector) for selector in SELECTORS)]
    return url.copy_with(path=f"{path}/federate", params=tuple(params))


def _parse(body: bytes) -> Iterator[Sample]:
    """Skip `# TYPE` lines, as sources may disagree on them and the parser renames counters."""
    lines = (line.decode() for line in io.BytesIO(body) if not line.lstrip().startswith(b"#"))
    try:
        for family in parser.text_fd_to_metric_families(cast(io.StringIO, lines)):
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
