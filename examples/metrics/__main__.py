"""A service on the local controller, with metrics, alerts and a dashboard.

See docs/reference/metrics.md.
"""

import pulumi

import pulumi_skyserve as skyserve

web = skyserve.Service(
    "web", run="exec python3 -m http.server --bind 127.0.0.1 $SKYSERVE_PORT", ports=8080, replicas=2
)
metrics = skyserve.MetricsExporter("metrics", services=[web], port=pulumi.Config().get_int("port"))

pulumi.export("endpoint", web.endpoint)
pulumi.export("url", metrics.url)
pulumi.export("scrape_config", metrics.scrape_config)
pulumi.export("alert_rules", metrics.alert_rules)
pulumi.export("dashboard", metrics.dashboard)
