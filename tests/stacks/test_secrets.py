"""A secret in each place where one can be given reaches its replica, and shows nowhere else."""

import base64
import contextlib
import json
import re
import secrets
import socket
import zlib

import psutil
import pytest
import trustme

from pulumi_skyserve.client.connect import connect
from pulumi_skyserve.client.skypilot.translation import annotations
from pulumi_skyserve.model import address
from tests.stacks import scenarios
from tests.stacks.test_skypilot import over
from tests.support import RUN, traffic, wait_until
from tests.support.engine import QUICK
from tests.support.stack import Stack

AWKWARD = 'it\'s "quoted" $(touch pwned) `id` ${HOME} $X \\n\nsecond: line #é ✓\n'
#: Every secret has this in it. It is random, since all the machine's processes are searched.
MARK = f"s3cret{secrets.token_hex(4)}"
TASK = f"""\
    service:
      readiness_probe:
        path: /ready
        endpoint_probe_interval_seconds: 1
        headers: {{X-Probe: probe-header-{MARK}}}
        post_data: {{pass: $FILE}}
      tls: {{keyfile: key.pem, certfile: cert.pem}}
    resources: {{ports: 8080}}
    workdir: app
    secrets: {{FILE: file-{MARK}}}
    envs:
      ECHO: '1'
      SKYPILOT_DOCKER_USERNAME: me
      SKYPILOT_DOCKER_PASSWORD: docker-{MARK}
      SKYPILOT_DOCKER_SERVER: registry.invalid
"""
PRINT = 'echo "printed $CONFIG $FILE $TOKEN $FLAG $DOTENV $SKYPILOT_DOCKER_PASSWORD"'


@pytest.fixture
def stack(request, transport, home, tmp_path):
    env = {"SKYSERVE_CONTROLLER": "local"}
    if transport != "local":
        lab = request.getfixturevalue("lab")
        where = lab.address(transport)
        login = where.replace("//", f"//me:login-{MARK}@")
        env = {**lab.env, "SKYSERVE_CONTROLLER": where, "SKYPILOT_API_SERVER_ENDPOINT": login}
    made = Stack(tmp_path / "stack", env=env)
    yield made
    made.run("destroy", "--yes", "--skip-preview", ok=None)


def declare(stack, token="token", behaviour="", expected="body", more=""):
    stack.program(f"""
        def secret(place, around="{{}}"):
            return pulumi.Output.secret(around.format(place + "-{MARK}"))

        skyserve.Service(
            "svc", name="planted", task_file="llm.yaml", settle_seconds=0,
            setup=secret("setup", "echo {{}}"),
            run={f"{PRINT}; : {token}-{MARK}; {RUN}"!r},
            envs={{
                "CONFIG": pulumi.Config().require_secret("key"),
                "AWKWARD": {AWKWARD!r},
                "BEHAVIOUR": {behaviour!r},
            }},
            secrets={{"TOKEN": "{token}-{MARK}", "GIT_TOKEN": "git-token-{MARK}"}},
            checks=[
                {{"path": secret("query", "/check?k={{}}"), "headers": {{"X": "header-{MARK}"}}}},
                {{"path": "/check?api_key=unmarked-{MARK}"}},
                {{"post_data": {{"k": secret("body")}}, "json": {{"k": secret({expected!r})}}}},
                {{"post_data": {{"k": secret("text")}}, "contains": secret("text")}},
            ],
            {more}
        )
    """)


def command_lines():
    return {" ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])}


def unpacked(text):
    """The text, and whatever it has in base64, compressed or not."""
    yield text
    for run in re.findall(r"[A-Za-z0-9+/]{24,}=*", text):
        with contextlib.suppress(ValueError, zlib.error):
            data = base64.b64decode(run)
            yield data.decode(errors="replace")
            yield from unpacked(zlib.decompress(data, wbits=47).decode(errors="replace"))


def beside_the_task(stack):
    """What the controller stores besides the task's own values: our annotation, and any files."""
    with contextlib.closing(connect(address.parse(stack.env["SKYSERVE_CONTROLLER"]))) as controller:
        stored = controller.find("planted", "service").stored
    copy = (annotations.read_yaml(stored.text) or {}).get(annotations.COPY, "")
    return [json.dumps(stored.annotation.to_json()), copy, *re.findall(r"H4sI\S+", stored.text)]


@over(wide=["http"], local=True)
def test_a_planted_secret_shows_nowhere(stack, home, transport):
    certificate = trustme.CA().issue_cert("127.0.0.1")
    key = certificate.private_key_pem.bytes().decode()
    stack.write("key.pem", key)
    stack.write("cert.pem", certificate.cert_chain_pems[0].bytes().decode())
    stack.write("llm.yaml", TASK)
    stack.write("app/.env", f"KEY=workdir-{MARK}")
    stack.write("hand.env", f"DOTENV=env-file-{MARK}")
    stack.run("config", "set", "--secret", "key", f"config-{MARK}")
    stack.env["FLAG"] = f"flag-{MARK}"
    shown = []

    def verb(*words):
        done = scenarios.command(stack, *words)
        shown.append(done.stdout + done.stderr)
        return done.stdout

    def received(*names):
        row = scenarios.live(stack, "planted")["replica_info"][-1]
        return [traffic.get(row["endpoint"], "/env", name=name) for name in names]

    def logs():
        paths = verb("logs", "planted", "--sync-down", "logs").split()
        shown.extend((stack.folder / path).read_text() for path in paths)
        return "".join(shown[-len(paths) :])

    with scenarios.sampled(command_lines) as processes, socket.socket() as no_git:
        declare(stack)
        stack.preview("--diff")
        stack.up("--diff")
        assert received("TOKEN", "CONFIG", "FILE", "AWKWARD") == [
            *(f"{place}-{MARK}" for place in ("token", "config", "file")),
            AWKWARD,
        ]
        wait_until(lambda: "('x', '[secret]')" in logs().lower(), 30, interval=1)

        declare(stack, expected="expected")
        assert "[secret]" in stack.up(ok=False)

        declare(stack, "rotated", "crash")
        stack.preview("--json")
        text = stack.up("--diff", ok=False)
        assert "out of cheese, with the token [secret]" in text
        assert "restored the older value of secrets.TOKEN" in text
        stack.refresh("--diff")

        stack.write("live.yaml", verb("get", "planted"))
        by_hand = ("--secret", "FLAG", "--env-file", "hand.env")
        verb("validate", "llm.yaml", "--json", *by_hand)
        verb("apply", "planted", "live.yaml", *by_hand)
        assert received("FLAG", "DOTENV") == [f"flag-{MARK}", f"env-file-{MARK}"]
        assert f"printed{' [secret]' * 6}" in logs()
        verb("status", "planted", "--json")
        shown += beside_the_task(stack)

        no_git.bind(("127.0.0.1", 0))
        url = f"http://me:git-url-{MARK}@127.0.0.1:{no_git.getsockname()[1]}/repo"
        declare(stack, more=f"workdir={{'url': {url!r}}}")
        stack.up("--diff", ok=False)
        logs()
        shown += beside_the_task(stack)
        declare(stack, more=f"controller='https://me:address-{MARK}@127.0.0.1'")
        assert "can't hold credentials" in stack.preview("--diff", ok=False)

        stack.env["SKYPILOT_SERVICE_ACCOUNT_TOKEN"] = f"sky_controller-{MARK}"
        stack.refresh("--diff", ok=None)
        del stack.env["SKYPILOT_SERVICE_ACCOUNT_TOKEN"]
        stack.export()
        written = [*stack.folder.glob("Pulumi.*.yaml"), *home.root.rglob("*.log")]
        shown += [path.read_text(errors="replace") for path in written]
        stack.destroy()

    shown += [stack.transcript, *set().union(*processes)]
    shown += [path.read_text() for path in stack.folder.parent.glob("state/**/*.json*")]
    needles = (MARK, key.splitlines()[1])
    lines = [line for text in shown for form in unpacked(text) for line in form.splitlines()]
    leaks = {line for line in lines if any(needle in line for needle in needles)}
    assert not leaks, "\n".join(sorted(leaks))


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["local"])
def test_a_plain_map_that_holds_a_secret_is_encrypted_whole(stack):
    stack.write("f", "x")
    mounting = QUICK | {"secrets": {"T": "hidden_name"}, "file_mounts": {"hidden_name/f": "f"}}
    unprobed = {name: value for name, value in QUICK.items() if name != "readiness_probe"}
    stack.program(f"""
        first = skyserve.Service("first", **{mounting!r})
        probe = first.name.apply(lambda _: dict(path="/health", headers=dict(K="hidden_header")))
        skyserve.Service("second", readiness_probe=probe, **{unprobed!r})
    """)

    stack.up()

    assert stack.unchanged("--refresh", "--diff", "--show-sames")
    assert "hidden_" not in stack.export() + stack.transcript
