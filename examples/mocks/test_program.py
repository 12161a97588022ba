"""A unit test of a stack program. Run it with `pytest`. It needs no CLI and starts nothing."""

import pulumi

import pulumi_skyserve as skyserve


class Mocks(pulumi.runtime.Mocks):
    def __init__(self):
        self.inputs = {}

    def new_resource(self, args):
        self.inputs[args.name] = args.inputs
        return args.name, {"endpoint": "http://llm.test", "ready_replicas": args.inputs["replicas"]}

    def call(self, args):
        return {}


def test_the_service_has_two_replicas():
    mocks = Mocks()
    pulumi.runtime.set_mocks(mocks)

    @pulumi.runtime.test
    def program():
        llm = skyserve.Service("llm", task_file="llm.yaml", replicas=2)

        def check(outputs):
            assert outputs == ["http://llm.test", 2]

        return pulumi.Output.all(llm.endpoint, llm.ready_replicas).apply(check)

    program()
    assert mocks.inputs["llm"]["task_file"] == "llm.yaml"
