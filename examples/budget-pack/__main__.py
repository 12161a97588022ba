"""Run it with `pulumi up --policy-pack ../budget-pack`. It prices with the stack's own settings."""

from pulumi_policy import EnforcementLevel, PolicyPack, StackValidationPolicy

from pulumi_skyserve import estimates

DOLLARS_AN_HOUR = 40


def check(args, report):
    total = 0
    for resource in args.resources:
        found = estimates.estimate(resource.resource_type, resource.props)
        if found is None or not found.billed:
            continue
        if found.cost is None or found.partial:
            report(f"{resource.name} has no known cost, so the budget can't be kept.", resource.urn)
        else:
            total += found.cost.high
    if total > DOLLARS_AN_HOUR:
        report(f"The stack costs up to ${total:.2f}/h, and its budget is ${DOLLARS_AN_HOUR}/h.")


PolicyPack(
    "skyserve-budget",
    [
        StackValidationPolicy(
            "budget",
            "Refuses a stack whose services and pools can cost more than its budget.",
            validate=check,
            enforcement_level=EnforcementLevel.MANDATORY,
        )
    ],
)
