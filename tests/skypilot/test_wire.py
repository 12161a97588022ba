"""Our messages against the ones that SkyPilot generated."""

import base64
import contextlib
import json

import pytest
from google.protobuf import descriptor_pb2

from pulumi_skyserve.client.local.transport import LocalController
from pulumi_skyserve.wire import jobs_pb2, serve_pb2
from tests.conformance import driving

pytestmark = pytest.mark.lab

DESCRIBE = """
import base64
from sky.schemas.generated import jobsv1_pb2, servev1_pb2
for module in (servev1_pb2, jobsv1_pb2):
    print(base64.b64encode(module.DESCRIPTOR.serialized_pb).decode())
"""
CALL = """
import grpc, json
from sky.schemas.generated import jobsv1_pb2, jobsv1_pb2_grpc, servev1_pb2, servev1_pb2_grpc
from sky.serve import serve_rpc_utils as rpc, serve_state

channel = grpc.insecure_channel({target!r})
serve, jobs = servev1_pb2_grpc.ServeServiceStub(channel), jobsv1_pb2_grpc.JobsServiceStub(channel)
reply = serve.GetServiceStatus(rpc.GetServiceStatusRequestConverter.to_proto([{name!r}], False))
(record,) = rpc.serve_utils.unpickle_service_status(
    rpc.GetServiceStatusResponseConverter.from_proto(reply)
)
assert serve_state.ServiceStatus(record["status"]).name == "READY"
assert serve_state.ReplicaStatus(record["replica_info"][0]["status"]).name == "READY"
assert not jobs.GetJobQueue(jobsv1_pb2.GetJobQueueRequest(all_jobs=True)).jobs
version = serve.AddVersion(servev1_pb2.AddVersionRequest(service_name={name!r})).version
serve.TerminateServices(rpc.TerminateServicesRequestConverter.to_proto([{name!r}], False, False))
print(json.dumps([record["name"], record["active_versions"], version]))
"""


def shapes(serialized):
    """Every message, enum and call in a file, as plain values by name."""
    file = descriptor_pb2.FileDescriptorProto.FromString(serialized)
    found = {"package": file.package}

    def add(message, prefix):
        found[prefix + message.name] = {
            (f.name, f.number, f.type, f.type_name, f.label, f.proto3_optional)
            for f in message.field
        }
        for nested in message.nested_type:
            add(nested, f"{prefix}{message.name}.")

    for message in file.message_type:
        add(message, "")
    for enum in file.enum_type:
        found[enum.name] = {(value.name, value.number) for value in enum.value}
    for service in file.service:
        for call in service.method:
            shape = (call.input_type, call.output_type, call.server_streaming)
            found[f"{service.name}/{call.name}"] = shape
    return found


def test_our_descriptors_match_field_by_field(lab):
    serve, jobs = (shapes(base64.b64decode(line)) for line in lab.sky(DESCRIBE).split())
    assert shapes(serve_pb2.DESCRIPTOR.serialized_pb) == serve
    later = ("GetJobExitCodes", "SetJobInfoWithoutJobId")  # For SkyPilot's managed jobs.
    shared = {name: shape for name, shape in jobs.items() if not any(c in name for c in later)}
    assert shapes(jobs_pb2.DESCRIPTOR.serialized_pb) == shared


def test_skypilots_stubs_call_the_local_controller(lab, home):
    with contextlib.closing(LocalController(home)) as local:
        local.create("mine", driving.submission(driving.service()))
        driving.rolled_out(local, "mine", 1)
        printed = lab.sky(CALL.format(target=f"unix:{home.socket}", name="mine"))
        assert json.loads(printed) == ["mine", [1], 2]
        driving.until(lambda: local.find("mine", "service"), lambda seen: seen is None)
