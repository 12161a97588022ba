"""Prometheus's side: how to scrape an exporter, and when to alert."""

import dataclasses
from typing import Any

import yaml

from pulumi_skyserve.metrics import recording_rules
from pulumi_skyserve.metrics.settings import GPU_PATH, PATH, TARGETS_PATH, Settings

JOB = "skyserve"
GPU_JOB = "skyserve-gpu"

_NAME = "{{ $labels.service }}"
_STATUS = f"`pulumi-skyserve status {_NAME}`"
_CONTROLLER_LOG = f"`pulumi-skyserve logs {_NAME} --target controller`"
_VERSION = f"Version {{{{ $labels.version }}}} of {_NAME}"
_ON_CONTROLLER = "--controller {{ $labels.controller }}"
_FIRST_TOKEN = "skyserve:first_token_seconds:p95"
_FIRST_BYTE = "skyserve:gateway_first_byte_seconds:p90"
#: A global interval over a minute would miss memory peaks, and leave a rate too few samples.
_INTERVAL = "15s"


@dataclasses.dataclass(frozen=True)
class Alert:
    name: str
    severity: str
    duration: str
    expression: str
    summary: str
    description: str


ALERTS = (
    Alert(
        "SkyServeExporterDown",
        "warning",
        "5m",
        f'absent(up{{job="{JOB}"}} == 1)',
        "The SkyServe exporter can't be scraped.",
        "No service is being watched. Run `pulumi up --refresh`, or start "
        "`pulumi-skyserve exporter` again where it ran.",
    ),
    Alert(
        "SkyServeControllerDown",
        "critical",
        "5m",
        "skyserve_controller_up == 0",
        "A SkyServe controller does not answer.",
        "The exporter can't read {{ $labels.controller }}. Run "
        "`pulumi-skyserve status --controller {{ $labels.controller }}` to see why.",
    ),
    Alert(
        "SkyServeServiceMissing",
        "critical",
        "5m",
        "skyserve_service_present == 0",
        "A service is gone from its controller.",
        f"{_NAME} does not exist. Run `pulumi up --refresh` to create it again.",
    ),
    Alert(
        "SkyServeNoReadyReplicas",
        "critical",
        "5m",
        "skyserve_replicas_ready == 0 and max_over_time(skyserve_replicas_ready[1d]) > 0 "
        "unless skyserve_replicas_target == 0",
        "A service has lost all of its ready replicas.",
        f"{_NAME} was serving and now can't. Run {_STATUS}.",
    ),
    Alert(
        "SkyServeServiceFailed",
        "critical",
        "5m",
        'skyserve_service_status{status=~"(CONTROLLER_)?FAILED"} == 1',
        "A service has failed.",
        f"{_NAME} is {{{{ $labels.status }}}}. Run {_CONTROLLER_LOG}.",
    ),
    Alert(
        "SkyServeReplicasMismatch",
        "warning",
        "15m",
        "skyserve_replicas_ready < skyserve_replicas_target "
        "and changes(skyserve_replicas_ready[10m]) == 0",
        "A service stays below its target of replicas.",
        f"{_NAME} has too few ready replicas, and is gaining none. Run {_STATUS}.",
    ),
    Alert(
        "SkyServeRolloutStuck",
        "warning",
        "15m",
        "skyserve_rollout_in_progress == 1 and changes(skyserve_replicas_updated[15m]) == 0",
        "A rollout makes no progress.",
        f"No further replica of the newest version of {_NAME} is getting ready. Run {_STATUS}.",
    ),
    Alert(
        "SkyServeVersionHeld",
        "warning",
        "30m",
        "skyserve_version_held == 1",
        "A version has been held back from traffic for a long time.",
        f"The run that was trying a version of {_NAME} may have been killed. Its replicas bill, "
        "and a lost old one is not replaced. Run `pulumi up` to finish or undo it.",
    ),
    Alert(
        "SkyServeVersionSkew",
        "warning",
        "1h",
        "count without (version) (skyserve_service_active_version) > 1",
        "Several versions of a service take traffic.",
        f"{_NAME} has answered from more than one version for an hour. Run {_STATUS}.",
    ),
    Alert(
        "SkyServeReplicaFailed",
        "warning",
        "5m",
        'skyserve_replicas{status=~"FAILED.*",status!="FAILED_CLEANUP"} > 0',
        "A replica has failed.",
        f"{_NAME} has a replica in {{{{ $labels.status }}}}. Run {_STATUS} for its id, then "
        f"`pulumi-skyserve logs {_NAME} ID`.",
    ),
    Alert(
        "SkyServeCleanupFailed",
        "critical",
        "5m",
        'skyserve_replicas{status="FAILED_CLEANUP"} > 0 '
        'or skyserve_service_status{status="FAILED_CLEANUP"} == 1',
        "A teardown failed, and its machines may still be billed.",
        f"{_NAME} may have left machines behind. Run {_CONTROLLER_LOG}, and look for them in "
        "your cloud.",
    ),
    Alert(
        "SkyServeGpusHeldNotServing",
        "warning",
        "1h",
        "skyserve_gpus_held > 0 and ignoring (accelerator, spot) skyserve_replicas_ready == 0",
        "A service holds GPUs and serves nothing.",
        f"{_NAME} has held {{{{ $labels.accelerator }}}} for an hour with no ready replica. "
        f"Run {_STATUS}.",
    ),
    Alert(
        "SkyServeErrorRateHigh",
        "warning",
        "10m",
        'sum without (method, code) (rate(skyserve_lb_requests_total{code="5xx"}[5m])) '
        "/ sum without (method, code) (rate(skyserve_lb_requests_total[5m])) > 0.05",
        "Over 5% of a service's requests fail.",
        f"{_NAME} answers {{{{ $value | humanizePercentage }}}} of requests with a 5xx status. "
        f"Run `pulumi-skyserve logs {_NAME} --target load-balancer`.",
    ),
    Alert(
        "SkyServeModelErrorRateHigh",
        "warning",
        "10m",
        "skyserve:error_ratio:rate2m > 0.05",
        "Over 5% of a model server's requests fail.",
        f"{_VERSION} fails {{{{ $value | humanizePercentage }}}} of its requests. Run "
        f"`pulumi-skyserve logs {_NAME} {_ON_CONTROLLER}`.",
    ),
    Alert(
        "SkyServeFirstTokenSlow",
        "warning",
        "10m",
        f"{_FIRST_TOKEN} > 5",
        "Users wait long for a first token.",
        f"{_VERSION} takes over 5 s to begin 1 reply in 20. If requests are queueing, run "
        f"`pulumi-skyserve scale {_NAME} COUNT {_ON_CONTROLLER}`.",
    ),
    Alert(
        "SkyServeQueueDeep",
        "warning",
        "10m",
        "skyserve:requests_waiting:sum / skyserve:replicas_scraped:sum > 10",
        "Requests queue up in a model server.",
        f"{_VERSION} has over 10 requests waiting for each replica. Run "
        f"`pulumi-skyserve scale {_NAME} COUNT {_ON_CONTROLLER}`.",
    ),
    Alert(
        "SkyServeReleaseSlower",
        "warning",
        "10m",
        f"{_FIRST_TOKEN} > 0.5 and {_FIRST_TOKEN} > ignoring (version) group_left 1.5 * max "
        f"without (version) (avg_over_time({_FIRST_TOKEN}[6h]) "
        "unless skyserve:replicas_scraped:sum)",
        "A release is slower than the ones before it.",
        f"{_VERSION} takes over 1.5 times as long to a first token as any that it replaced in the "
        "last 6 hours. To go back, revert the program and run `pulumi up`.",
    ),
    Alert(
        "SkyServeReplicaMetricsDown",
        "warning",
        "15m",
        "skyserve:replicas_scraped:sum == 0 and on (controller, service) "
        "max_over_time(skyserve:replicas_scraped:sum[1d]) > 0",
        "A service's replicas no longer give metrics.",
        f"{_VERSION} can't be scraped, so the alerts on its traffic are blind. Prometheus's "
        f"targets page says why. `pulumi-skyserve get {_NAME} {_ON_CONTROLLER}` shows the "
        "server's flags.",
    ),
    Alert(
        "SkyServeGatewayDown",
        "critical",
        "5m",
        "skyserve_gateway_up == 0",
        "A gateway is stopped, or can't be reached.",
        "{{ $labels.gateway }} may serve nobody. Run `pulumi-skyserve gateway status` on its "
        "machine. `pulumi up --refresh` starts it again.",
    ),
    Alert(
        "SkyServeScalingSignalLost",
        "critical",
        "5m",
        "skyserve_scaling_signal_up == 0",
        "A service's autoscaler is not told of its load.",
        f"{_NAME} will shrink to its min_replicas, or overshoot if its gateways can't reach each "
        "other. Run `pulumi-skyserve gateway status` on each gateway's machine. Meanwhile, "
        f"`pulumi-skyserve scale {_NAME} COUNT` keeps a count.",
    ),
    Alert(
        "SkyServeGatewayErrorRateHigh",
        "warning",
        "10m",
        "sum by (model) (skyserve:gateway_errors:rate2m) "
        "/ sum by (model) (skyserve:gateway_requests:rate2m) > 0.05",
        "Over 5% of a model's requests fail at its gateways.",
        "{{ $value | humanizePercentage }} of the requests for {{ $labels.model }} get a 5xx or a "
        "broken stream. Run `pulumi-skyserve gateway status` on a gateway's machine.",
    ),
    Alert(
        "SkyServeGatewayVersionSlower",
        "warning",
        "10m",
        f"{_FIRST_BYTE} > 0.5 and {_FIRST_BYTE} > ignoring (version) group_left 1.5 * min "
        f"without (version) ({_FIRST_BYTE})",
        "A version is slower than another that serves beside it.",
        f"{_VERSION} takes over 1.5 times as long to a first byte as another version. Run "
        f"`pulumi-skyserve history {_NAME} {_ON_CONTROLLER}` to see what changed.",
    ),
    Alert(
        "SkyServeGpuSourceDown",
        "warning",
        "15m",
        "skyserve_gpu_source_up == 0",
        "A cluster's GPU metrics can't be read.",
        "The Prometheus of {{ $labels.cluster }} does not answer. The exporter's log says why; "
        "run `promtool query instant URL up` against it from the exporter's machine.",
    ),
)


def scrape_config(settings: Settings) -> str:
    """A whole configuration file, whose jobs can also be copied into another."""
    paths = {JOB: PATH, GPU_JOB: GPU_PATH} if settings.gpu_sources else {JOB: PATH}
    jobs: list[dict[str, Any]] = [
        {
            "job_name": job,
            "metrics_path": path,
            "scrape_interval": _INTERVAL,
            "honor_labels": True,
            "static_configs": [{"targets": [settings.target]}],
        }
        for job, path in paths.items()
    ]
    discovery = {"url": f"http://{settings.target}{TARGETS_PATH}", "refresh_interval": _INTERVAL}
    replicas = {
        "job_name": recording_rules.JOB,
        "scrape_interval": _INTERVAL,
        "http_sd_configs": [discovery],
    }
    return _dump({"scrape_configs": [*jobs, replicas]})


def alert_rules() -> str:
    """One rule file, with the recording rules that the alerts and the dashboard read."""
    records = [
        {"record": name, "expr": expression} for name, expression in recording_rules.RULES.items()
    ]
    rules = [
        {
            "alert": alert.name,
            "expr": alert.expression,
            "for": alert.duration,
            "labels": {"severity": alert.severity},
            "annotations": {"summary": alert.summary, "description": alert.description},
        }
        for alert in ALERTS
    ]
    recorded = {"name": recording_rules.JOB, "interval": _INTERVAL, "rules": records}
    return _dump({"groups": [{"name": JOB, "rules": rules}, recorded]})


def _dump(document: dict[str, Any]) -> str:
    return yaml.safe_dump(document, sort_keys=False, width=1000)
