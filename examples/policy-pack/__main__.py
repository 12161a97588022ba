"""Run it with `pulumi up --policy-pack ../policy-pack`. It sees a task file's count too."""

from pulumi_policy import EnforcementLevel, PolicyPack, ResourceValidationPolicy

SERVICES = ("skyserve:index:Service", "pulumi-python:dynamic/skyserve:Service")
MOST = 1


def cap(args):
    if args.resource_type not in SERVICES or args.props.get("replicas", 1) <= MOST:
        return None
    # Change the properties in place. Pulumi stores the secrets of a copy unencrypted.
    args.props["replicas"] = MOST
    return args.props


def check(args, report):
    if args.resource_type in SERVICES:
        policy = args.props.get("replica_policy", {})
        counts = [args.props.get("replicas", 1), *map(policy.get, ("min_replicas", "max_replicas"))]
        if max(count or 0 for count in counts) > MOST:
            report(f"A service may have at most {MOST} replica.")


PolicyPack(
    "skyserve-replicas",
    [
        ResourceValidationPolicy(
            "cap-replicas",
            "Lowers a fixed count to the limit.",
            remediate=cap,
            enforcement_level=EnforcementLevel.REMEDIATE,
        ),
        ResourceValidationPolicy(
            "limit-replicas",
            "Refuses any count above the limit.",
            validate=check,
            enforcement_level=EnforcementLevel.MANDATORY,
        ),
    ],
)
