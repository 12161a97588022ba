import json

import pytest

from pulumi_skyserve.model.annotation import Annotation

ANNOTATION = Annotation("me", "t", "s", (("envs", "A"),), {("workdir",): "caf\udce9"}, ("4:ab",))
STORED = (
    '{"owner": "me", "token": "t", "submission": "s", "hidden": [["envs", "A"]], '
    '"paths": [[["workdir"], "caf\\udce9"]], "retired": ["4:ab"]}'
)


def test_the_stored_form_is_the_released_one():
    assert json.dumps(ANNOTATION.to_json()) == STORED
    assert Annotation.from_json(json.loads(STORED)) == ANNOTATION


def test_unknown_keys_are_ignored_and_absent_ones_are_empty():
    assert Annotation.from_json({"owner": "me", "later": [1]}) == Annotation(owner="me")


@pytest.mark.parametrize(
    "damaged", [None, "text", [], {"owner": "me", "paths": [1]}, {"owner": "me", "hidden": 3}]
)
def test_a_damaged_annotation_is_empty(damaged):
    assert Annotation.from_json(damaged) == Annotation()
