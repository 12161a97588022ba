"""`python -m benchmarks [NAME...]`: run the named benchmarks, or all of them."""

import os
import sys

from benchmarks import (
    affinity,
    balancer,
    day,
    gateway,
    holding,
    idle,
    pulumi_runs,
    rollout,
    scrape,
    status,
)
from benchmarks.harness import scratch_home

BENCHMARKS = {
    "hundred": pulumi_runs.hundred_services,
    "prices": pulumi_runs.prices,
    "status": status.twenty_services,
    "rollout": rollout.four_replicas,
    "holding": holding.added_time,
    "balancer": balancer.against_nginx,
    "balancer-lab": balancer.against_skyserve,
    "gateway": gateway.against_skyserve,
    "affinity": affinity.against_least_load,
    "day": day.replayed,
    "busy": balancer.while_busy,
    "killed": balancer.after_a_kill,
    "workdir": pulumi_runs.large_workdir,
    "scrape": scrape.thousand_replicas,
    "refresh": pulumi_runs.five_hundred_services,
    "idle": idle.controller,
}


def main(names: list[str]) -> None:
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {min(unknown)!r}. Choose from: {', '.join(BENCHMARKS)}.")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Users' interpreters cache their bytecode.
    for name in names or BENCHMARKS:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        with scratch_home() as folder:
            BENCHMARKS[name](folder)


main(sys.argv[1:])
