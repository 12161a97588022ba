"""Each alert through `promtool test rules`, with one sample a minute."""

import dataclasses
import itertools

import pytest

from pulumi_skyserve.metrics import prometheus
from tests.metrics.helpers import promtool, rule_test

LLM = {"service": "llm"}


@dataclasses.dataclass
class Story:
    alert: str
    series: dict[str, str]
    #: The labels that it fires with. None means that it stays silent throughout.
    labels: dict[str, str] | None
    #: Trouble starts at minute 10, and is over at minute 100.
    fires_at: int = 15


def of(name, **labels):
    pairs = ",".join(f'{key}="{value}"' for key, value in {**LLM, **labels}.items())
    return f"skyserve_{name}{{{pairs}}}"


def trouble(good, bad):
    return " ".join(map(str, [good] * 10 + [bad] * 90 + [good] * 31))


def steady(value):
    return f"{value}+0x130"


def served(name, version=2, **labels):
    """A series that a replica exports."""
    labels = {
        "job": "skyserve-replicas",
        **VERSION,
        "version": version,
        "replica": version,
        **labels,
    }
    return of(name, **labels).removeprefix("skyserve_")


def first_tokens(version, quick, slow, limit=0.4):
    """Each minute's count of first tokens within `limit`, and of those up to 20 times as slow."""
    name, both = "vllm:time_to_first_token_seconds_bucket", map(sum, zip(quick, slow, strict=True))
    counts = [" ".join(map(str, itertools.accumulate(each))) for each in (quick, both)]
    edges = {limit: counts[0], 20 * limit: counts[1], "+Inf": counts[1]}
    return {served(name, version, le=edge): values for edge, values in edges.items()}


def ended(outcome, version=2, instance="a"):
    labels = {**AT_GATEWAY, "version": version, "instance": instance}
    return of("gateway_requests_total", **labels, outcome=outcome)


def counted(each_minute):
    return " ".join(map(str, itertools.accumulate(each_minute)))


def first_bytes(version, quick, slow):
    both = counted(map(sum, zip(quick, slow, strict=True)))
    labels = {**AT_GATEWAY, "version": version}
    return {
        of("gateway_first_byte_seconds_bucket", **labels, le=edge): values
        for edge, values in {0.5: counted(quick), 2.5: both, "+Inf": both}.items()
    }


VERSION = {**LLM, "controller": "local", "version": "2"}
AT_GATEWAY = {**VERSION, "model": "chat"}
CALM, TROUBLED = [60] * 10 + [0] * 90 + [60] * 31, [0] * 10 + [60] * 90 + [0] * 31
#: Version 1 serves until minute 10, and version 2 from the start.
RELEASE = {served("up", 1): "1+0x9 stale", served("up"): steady(1)}
READY, TARGET = of("replicas_ready"), of("replicas_target")
GPUS = {"accelerator": "L4", "spot": "false"}
STORIES = [
    Story("ExporterDown", {'up{job="skyserve"}': trouble(1, 0)}, {}),
    Story(
        "ControllerDown",
        {'skyserve_controller_up{controller="local"}': trouble(1, 0)},
        {"controller": "local"},
    ),
    Story("ServiceMissing", {of("service_present"): trouble(1, 0)}, LLM),
    Story("NoReadyReplicas", {READY: trouble(2, 0), TARGET: steady(2)}, LLM),
    Story("NoReadyReplicas", {READY: trouble(2, 0)}, LLM),
    Story("NoReadyReplicas", {READY: trouble(2, 0), TARGET: trouble(2, 0)}, None),
    Story("NoReadyReplicas", {READY: steady(0), TARGET: steady(2)}, None),
    *(
        Story(alert, {of(metric, status=status): trouble(0, 1)}, {**LLM, "status": status})
        for alert, metric, status in [
            ("ServiceFailed", "service_status", "FAILED"),
            ("ServiceFailed", "service_status", "CONTROLLER_FAILED"),
            ("ReplicaFailed", "replicas", "FAILED_PROBING"),
            ("CleanupFailed", "replicas", "FAILED_CLEANUP"),
            ("CleanupFailed", "service_status", "FAILED_CLEANUP"),
        ]
    ),
    Story("ReplicaFailed", {of("replicas", status="FAILED_CLEANUP"): steady(1)}, None),
    Story("ReplicasMismatch", {READY: trouble(3, 1), TARGET: steady(3)}, LLM, 35),
    Story("ReplicasMismatch", {READY: "0+1x130", TARGET: steady(200)}, None),
    Story(
        "RolloutStuck",
        {of("rollout_in_progress"): trouble(0, 1), of("replicas_updated"): trouble(2, 0)},
        LLM,
        40,
    ),
    Story(
        "RolloutStuck",
        {of("rollout_in_progress"): steady(1), of("replicas_updated"): "0+1x130"},
        None,
    ),
    Story("VersionHeld", {of("version_held"): trouble(0, 1)}, LLM, 40),
    Story(
        "VersionSkew",
        {
            of("service_active_version", version=1): "1+0x99 stale",
            of("service_active_version", version=2): "_x10 1+0x120",
        },
        LLM,
        70,
    ),
    Story(
        "GpusHeldNotServing",
        {of("gpus_held", **GPUS): steady(8), READY: trouble(1, 0)},
        {**LLM, **GPUS},
        70,
    ),
    Story(
        "ErrorRateHigh",
        {
            of("lb_requests_total", code="2xx"): "0+60x130",
            of("lb_requests_total", code="5xx"): "0+0x9 60+60x89 5400+0x30",
        },
        LLM,
        25,
    ),
    Story(
        "ErrorRateHigh",
        {
            of("lb_requests_total", code="2xx"): "0+60x130",
            of("lb_requests_total", code="5xx"): "0+1x130",
        },
        None,
    ),
    Story(  # Its namesake on another controller is busy and well.
        "ErrorRateHigh",
        {
            of("lb_requests_total", code="2xx", instance="a"): "0+60x130",
            of("lb_requests_total", code="5xx", instance="a"): "0+0x9 60+60x89 5400+0x30",
            of("lb_requests_total", code="2xx", instance="b"): "0+60000x130",
        },
        {**LLM, "instance": "a"},
        25,
    ),
    Story(
        "ModelErrorRateHigh",
        {
            served("tgi_request_count"): "0+120x130",
            served("tgi_request_failure", err="generation"): "0+0x9 60+60x89 5400+0x30",
            served("tgi_request_count", controller="https://other"): "0+60000x130",
        },
        VERSION,
        25,
    ),
    Story(
        "ModelErrorRateHigh",
        {
            served("tgi_request_count"): "0+120x130",
            served("tgi_request_failure", err="validation"): "0+60x130",
        },
        None,
    ),
    Story("FirstTokenSlow", first_tokens(2, CALM, TROUBLED), VERSION, 25),
    Story("FirstTokenSlow", first_tokens(2, CALM, TROUBLED, limit=0.2), None),
    Story(
        "QueueDeep",
        {served("tgi_queue_size"): trouble(0, 11), served("up"): steady(1)},
        VERSION,
        25,
    ),
    Story(
        "QueueDeep",
        {
            served("tgi_queue_size"): steady(11),
            served("up"): steady(1),
            served("up", replica=3): steady(1),
        },
        None,
    ),
    Story(
        "ReleaseSlower",
        RELEASE | first_tokens(1, CALM[:10], TROUBLED[:10]) | first_tokens(2, CALM, TROUBLED),
        VERSION,
        30,
    ),
    Story(  # The one before it was as slow.
        "ReleaseSlower",
        RELEASE | first_tokens(1, TROUBLED[:10], CALM[:10]) | first_tokens(2, CALM, TROUBLED),
        None,
    ),
    Story("ReleaseSlower", {served("up"): steady(1)} | first_tokens(2, CALM, TROUBLED), None),
    Story("ReplicaMetricsDown", {served("up"): trouble(1, 0)}, VERSION, 30),
    Story(
        "ReplicaMetricsDown",
        {served("up", 1): "1+0x9 stale", served("up"): "_x10 0+0x89 1+0x30"},
        VERSION,
        30,
    ),
    Story("ReplicaMetricsDown", {served("up"): steady(0)}, None),
    Story(
        "GatewayDown",
        {'skyserve_gateway_up{gateway="local/front"}': trouble(1, 0)},
        {"gateway": "local/front"},
    ),
    Story("ScalingSignalLost", {of("scaling_signal_up"): trouble(1, 0)}, LLM),
    Story(  # A second exporter sees the good requests too, and they count once.
        "GatewayErrorRateHigh",
        {
            ended("ok"): "0+60x130",
            ended("ok", instance="b"): "0+60x130",
            ended("broken"): counted(TROUBLED),
        },
        {"model": "chat"},
        25,
    ),
    Story(
        "GatewayErrorRateHigh",
        {ended(each): "0+60x130" for each in ("ok", "cancelled", "refused", "client_error")}
        | {ended("broken"): steady(0)},
        None,
    ),
    Story(
        "GatewayVersionSlower",
        first_bytes(1, [60] * 131, [0] * 131) | first_bytes(2, CALM, TROUBLED),
        AT_GATEWAY,
        25,
    ),
    Story(
        "GatewayVersionSlower",
        first_bytes(1, CALM, TROUBLED) | first_bytes(2, CALM, TROUBLED),
        None,
    ),
    Story(
        "GpuSourceDown",
        {'skyserve_gpu_source_up{cluster="east"}': trouble(1, 0)},
        {"cluster": "east"},
        25,
    ),
]
ALERTS = {alert.name.removeprefix("SkyServe"): alert for alert in prometheus.ALERTS}


def expected(story):
    alert = ALERTS[story.alert]
    description = alert.description.replace("{{ $value | humanizePercentage }}", "50%")
    for name, value in story.labels.items():
        description = description.replace(f"{{{{ $labels.{name} }}}}", value)
    assert "`pu" in description or "`promtool" in description
    assert "service" not in story.labels or "llm" in description
    return {
        "exp_labels": {**story.labels, "severity": alert.severity},
        "exp_annotations": {"summary": alert.summary, "description": description},
    }


@pytest.mark.slow
def test_the_rules_are_valid_and_each_has_a_story(tmp_path):
    (tmp_path / "rules.yml").write_text(prometheus.alert_rules())
    promtool("check", "rules", "--lint-fatal", tmp_path / "rules.yml")

    assert {story.alert for story in STORIES if story.labels is not None} == ALERTS.keys()


@pytest.mark.slow
@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.alert)
def test_an_alert_waits_then_fires_then_clears(story, tmp_path):
    firing = [] if story.labels is None else [expected(story)]
    moments = {9: [], 14: [], story.fires_at: firing, 99: firing, 110: []}
    name = f"SkyServe{story.alert}"
    checks = [
        {"eval_time": f"{m}m", "alertname": name, "exp_alerts": a} for m, a in moments.items()
    ]

    rule_test(tmp_path, series=story.series, alert_rule_test=checks)
