"""Our price for a replica, against what SkyPilot's own optimizer picks from the same catalog."""

import json
from pathlib import Path

import pytest

from pulumi_skyserve import task as tasks
from pulumi_skyserve.pricing import estimate
from pulumi_skyserve.pricing.prices import Prices
from tests.support import price_catalog

ANYWHERE = [
    {},
    {"cpus": 2},
    {"cpus": "16+"},
    {"memory": "64+"},
    {"cpus": "8+", "memory": "2x"},
    {"use_spot": True},
    *({"accelerators": gpu} for gpu in ("T4", "L4", "L4:4", "V100", "A100", "A100:8", "H100:8")),
    *({"accelerators": gpu, "use_spot": True} for gpu in ("T4", "L4", "A100:8")),
    {"accelerators": "L4", "cpus": "16+"},
    {"accelerators": "T4", "memory": "100+"},
    {"accelerators": "B200:8"},
]
RESOURCES = [
    *ANYWHERE,
    *({**each, "infra": cloud} for each in ANYWHERE for cloud in ("aws", "azure", "gcp", "lambda")),
    {"infra": "aws/eu-west-1", "accelerators": "L4"},
    {"infra": "aws/us-west-2", "accelerators": "L4", "use_spot": True},
    {"infra": "azure/westeurope", "accelerators": "A100-80GB"},
    {"infra": "gcp/europe-west4", "accelerators": "A100"},
    {"infra": "gcp/europe-west4/europe-west4-a", "accelerators": "T4"},
    {"infra": "lambda/us-west-1", "accelerators": "A10"},
    {"infra": "aws", "instance_type": "t3.2xlarge"},
    {"infra": "aws", "instance_type": "g6.12xlarge", "use_spot": True},
    {"infra": "azure", "instance_type": "Standard_NC16as_T4_v3"},
    {"infra": "gcp", "instance_type": "a2-highgpu-1g"},
    {"infra": "gcp", "instance_type": "n1-highmem-16", "accelerators": "T4"},
    {"instance_type": "gpu_8x_a100"},
    {"accelerators": {"A10G": 1, "L4": 1}},
    {"accelerators": ["A100:8", "L4"]},
    {"any_of": [{"infra": "aws"}, {"infra": "azure"}], "accelerators": "A100:8"},
    {"ordered": [{"accelerators": "B200:8"}, {"accelerators": "A10G"}, {"accelerators": "T4"}]},
]

#: The lab turns `optimize` off, so this calls what it wraps. No cloud is asked anything.
OPTIMIZE = """
import json, sky
from sky import check, clouds, exceptions, optimizer

enabled = [clouds.AWS(), clouds.Azure(), clouds.GCP(), clouds.Lambda()]
check.get_cached_enabled_clouds_or_refresh = lambda *args, **options: enabled

def price(resources):
    with sky.Dag() as dag:
        task = sky.Task.from_yaml_config({{"resources": resources}})
    optimizer.Optimizer._add_dummy_source_sink_nodes(dag)
    try:
        return optimizer.Optimizer._optimize_dag(dag, quiet=True)[task].get_cost(3600)
    except exceptions.ResourcesUnavailableError:
        return None

print(json.dumps([price(each) for each in {resources!r}]))
"""


@pytest.mark.lab
def test_we_price_a_replica_as_the_optimizer_does(lab):
    folder = price_catalog.write(Path(lab.sky_env()["HOME"], ".sky/catalogs/v8"))

    theirs = json.loads(lab.sky(OPTIMIZE.format(resources=RESOURCES)).splitlines()[-1])

    def ours(resources):
        task = tasks.parse({"service": {"replicas": 1}, "resources": resources | {"ports": 80}})
        return estimate.of(task, Prices(str(folder))).at_minimum

    compared = [(each, ours(each), price) for each, price in zip(RESOURCES, theirs, strict=True)]
    assert not [row for row in compared if row[1] != pytest.approx(row[2])]
    assert sum(price is not None for price in theirs) > 70
