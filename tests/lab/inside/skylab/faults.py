"""Faults of SkyPilot's own that a test can ask for, through `limits`."""

import time

from skylab import hooks, limits


def _unreadable_replicas(replica_managers):
    """A status fails on one service's rows, as on a handle that can't be unpickled."""
    describe = replica_managers.ReplicaInfo.to_info_dict

    def to_info_dict(self, *args, **kwargs):
        if self.cluster_name.rpartition("-")[0] == limits.get("unreadable"):
            raise RuntimeError("The lab was told to fail this status.")
        return describe(self, *args, **kwargs)

    replica_managers.ReplicaInfo.to_info_dict = to_info_dict


def _slow_balancer(load_balancer):
    run = load_balancer.SkyServeLoadBalancer.run

    def late(self):
        time.sleep(limits.get("balancer_delay"))
        run(self)

    load_balancer.SkyServeLoadBalancer.run = late


def register():
    hooks.after_import("sky.serve.replica_managers", _unreadable_replicas)
    hooks.after_import("sky.serve.load_balancer", _slow_balancer)
