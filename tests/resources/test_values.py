"""A dynamic provider's first call is decoded by Pulumi's SDK, and its later ones by us."""

from google.protobuf import struct_pb2
from hypothesis import given, settings
from hypothesis import strategies as st
from pulumi.runtime import rpc

from pulumi_skyserve.dynamic import sdk
from pulumi_skyserve.resources import values
from pulumi_skyserve.resources.contract import UNKNOWN

NAMES = st.sampled_from(["a", "b", "__c", ""])
LEAVES = st.sampled_from([None, True, 0, 1.5, 2**40, "", "text", UNKNOWN])
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(NAMES, VALUES))
def test_both_read_the_same(properties):
    struct = struct_pb2.Struct()
    struct.update(properties)

    assert values.decode(struct, as_sdk=True) == sdk.plain(rpc.deserialize_properties(struct, True))
