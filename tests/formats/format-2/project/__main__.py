import pulumi

import pulumi_skyserve as skyserve

web = skyserve.Service(
    "web",
    run='echo "$TOKEN" > token; exec python3 -m http.server 8080 --bind 127.0.0.1',
    ports=8080,
    replicas=2,
    workdir="site",
    secrets={"TOKEN": "recorded-token"},
    triggers=[1],
    checks=[{"path": "/", "contains": "recorded"}],
)
skyserve.Replica("first", service=web)
skyserve.Pool("batch", name="batch", workers=1, setup="echo from setup > note")
skyserve.MetricsExporter("metrics", services=[web], run=False)
pulumi.export("endpoint", web.endpoint)
