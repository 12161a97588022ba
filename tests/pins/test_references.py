"""Finding references, putting pins in their place, and the revision that names them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve import task as tasks
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.pins import promotion, query, references, registry
from pulumi_skyserve.pins.references import Pin

COMMIT, DIGEST = "1a2b3c4" + "0" * 33, "sha256:" + "d" * 64
MODEL = {"SKYSERVE_MODEL": "org/model", "SKYSERVE_MODEL_REVISION": "main"}
LOGIN = {f"SKYPILOT_DOCKER_{k}": v for k, v in {"USERNAME": "u", "PASSWORD": "p"}.items()}


def task(**keys):
    document = {"service": {"readiness_probe": "/"}, "run": "x", **keys}
    return tasks.parse(tasks.merge(document, {"ports": 80}, "service"))


def pins_for(written):
    found = sorted(set(references.movable(written.document).values()))
    return [
        Pin(each, DIGEST[:-1] + str(index) if each.kind == "image" else COMMIT)
        for index, each in enumerate(found)
    ]


def pinned(**keys):
    return references.pinned(task(**keys), pins_for(task(**keys)))


names = st.sampled_from(["ubuntu", "org/a", "host.example:5000/org/a", "localhost/b"])
images = st.tuples(names, st.sampled_from(["", ":latest", ":1.0", f"@{DIGEST}"])).map("".join)
image_ids = st.one_of(
    images.map("docker:{}".format),
    images.map(lambda image: {"docker": image, "us-east-1": "ami-1"}),
    images.map(lambda image: {"us-east-1": f"docker:{image}", "us-west-1": "ami-2"}),
    st.just("ami-1"),
)
candidates = st.fixed_dictionaries({"image_id": image_ids})
refs = st.sampled_from(["main", "v1.0", "feature/a@b", "a&b=c", "ünï", "deadbeef", COMMIT])
written_tasks = st.fixed_dictionaries(
    {},
    optional={
        "envs": refs.map(lambda ref: MODEL | {"SKYSERVE_MODEL_REVISION": ref}),
        "workdir": st.fixed_dictionaries({"url": st.just("file:///r")}, optional={"ref": refs}),
        "resources": candidates
        | st.fixed_dictionaries({"any_of": st.lists(candidates, min_size=2, max_size=3)}),
    },
).map(lambda keys: task(**keys))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(written_tasks)
def test_a_pinned_task_has_nothing_that_can_move_and_says_what_it_was_pinned_from(written):
    pins = pins_for(written)
    result = references.pinned(written, pins)

    assert not references.movable(result.document)
    assert tasks.from_stored(result.document) == result
    assert references.pins_of(result.document) == sorted(pins)
    assert references.unpinned(result) == written
    targets = promotion.targets_for(written, str(promotion.Content.of(result)))
    assert targets.items() >= {pin.reference: pin.target for pin in pins}.items()


def test_a_pin_whose_target_was_edited_out_no_longer_counts():
    live = pinned(envs=MODEL, workdir={"url": "file:///r", "ref": "main"})
    edited = tasks.Task(live.document | {"workdir": {"url": "file:///r", "ref": "other"}})

    assert [pin.reference.kind for pin in references.pins_of(edited.document)] == ["model"]


def test_the_tag_that_sky_leaves_in_a_task_does_not_outrank_the_commit():
    found = pinned(workdir={"url": "file:///r", "ref": "v1"}, envs={"GIT_TAG": "v1"})

    assert found.envs == {"GIT_URL": "file:///r", "GIT_COMMIT_HASH": COMMIT}


def asked(**keys):
    written = task(**keys)
    [(key, reference)] = references.find(written.document).items()
    return query.of(written, key, reference)


def test_what_skypilot_would_not_launch_as_pinned_is_left_alone():
    assert "Slurm" in asked(resources={"infra": "slurm", "image_id": "docker:a"}).obstacle
    other = asked(workdir={"url": "file:///r", "ref": "a"}, envs={"GIT_BRANCH": "b"})
    assert "GIT_BRANCH" in other.obstacle


@pytest.mark.parametrize(
    ("infra", "image", "name", "password"),
    [
        ("aws", "org/a", "r.example/org/a", "p"),
        ("aws", "r.example/org/a", "r.example/org/a", "p"),
        ("k8s", "r.example/org/a", "r.example/org/a", "p"),
        ("k8s", "elsewhere.example/a", "elsewhere.example/a", ""),
    ],
)
def test_a_login_goes_only_to_its_own_server(infra, image, name, password):
    secrets = LOGIN | {"SKYPILOT_DOCKER_SERVER": "r.example"}
    found = asked(resources={"infra": infra, "image_id": f"docker:{image}"}, secrets=secrets)

    assert (found.source, found.secret) == (name, password)


def test_a_git_token_never_travels_in_clear():
    secrets = {"GIT_TOKEN": "t"}

    assert asked(workdir={"url": "https://git.example/r"}, secrets=secrets).username == "t"
    assert not asked(workdir={"url": "http://git.example/r"}, secrets=secrets).username


@pytest.mark.parametrize(
    ("name", "tag", "url"),
    [
        ("ubuntu", "", "https://registry-1.docker.io/v2/library/ubuntu/manifests/latest"),
        ("docker.io/ubuntu", "1", "https://registry-1.docker.io/v2/library/ubuntu/manifests/1"),
        ("org/a", "1", "https://registry-1.docker.io/v2/org/a/manifests/1"),
        ("r.example:5000/a", "1?x", "https://r.example:5000/v2/a/manifests/1%3Fx"),
        ("localhost/a/b", "1", "http://localhost/v2/a/b/manifests/1"),
    ],
)
def test_an_images_name_is_read_as_docker_reads_it(name, tag, url):
    assert registry.manifest_url(name, tag) == url


STAGING = {
    "envs": MODEL,
    "workdir": {"url": "https://git.example/r", "ref": "main"},
    "resources": {"image_id": "docker:org/a:1"},
    "file_mounts": {"/weights": "s3://weights/v1", "/logs": {"name": "staging-logs"}},
}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"run": "y"}, "run differs"),
        ({"setup": "y"}, "setup differs"),
        ({"file_mounts": {"/weights": "s3://weights/v2"}}, "file_mounts differs"),
        ({"workdir": "content:1"}, "workdir differs"),
        ({"workdir": {"url": "https://git.example/s", "ref": "main"}}, "repository differs"),
        ({"workdir": {"url": "https://git.example/r"}}, "the git ref is HEAD here and main there"),
        ({"resources": {"image_id": "docker:org/a:2"}}, "image is org/a:2 here and org/a:1 there"),
        ({"envs": {}}, "the model is none here and org/model@main there"),
        ({"envs": MODEL | {"SKYSERVE_MODEL_REVISION": "f" * 40}}, "org/model@ffff"),
    ],
)
def test_a_promotion_names_what_differs(change, named):
    revision = str(promotion.Content.of(pinned(**STAGING)))

    with pytest.raises(SkyServeError, match=named):
        promotion.targets_for(task(**STAGING | change), revision)


def test_variables_secrets_machines_and_counts_may_differ_in_a_promotion():
    production = STAGING | {
        "envs": MODEL | {"SKYSERVE_MODEL_REVISION": COMMIT, "STAGE": "production"},
        "secrets": {"KEY": "other"},
        "workdir": {"url": "https://a-token@git.example/r", "ref": "main"},
        "resources": {"image_id": "docker:org/a:1", "accelerators": "H100:8"},
        "file_mounts": STAGING["file_mounts"] | {"/logs": {"name": "production-logs"}},
        "service": {"readiness_probe": "/", "ports": 80, "replicas": 9},
    }
    revision = str(promotion.Content.of(pinned(**STAGING)))

    found = promotion.targets_for(task(**production), revision + "\n")

    assert sorted(found.values()) == [COMMIT, COMMIT, DIGEST[:-1] + "0"]


@pytest.mark.parametrize("text", ["", "3", "http://127.0.0.1:1", "run=1&model=a@b@c"])
def test_what_is_no_revision_is_refused(text):
    with pytest.raises(SkyServeError, match="should be another service's `revision`"):
        promotion.targets_for(task(), text)
