"""Which numbers of a task are its port."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulumi_skyserve.controller.process import port_rewrite

SURE = [
    "python3 -m http.server {}",
    "python3 -m http.server {} --bind 127.0.0.1",
    "vllm serve m --port {} --max-model-len 8000",
    "vllm serve m --max-model-len 8000 \\\n  --port \\\n  {}",
    "serve --http-port={0} && curl http://localhost:{0}/v1",
    "gunicorn -b 0.0.0.0:{} --timeout 8000",
    "gunicorn -b :{} --timeout 8000",
    'gunicorn -b ":{0}" -b $HOST:{0}',
    "PORT={} serve --seed 8000",
    'serve --port "${{PORT:-{}}}" 8000',
    "python -c \"Server(('127.0.0.1', {}), limit=8000)\"",
    "python -c 'run(port={}, n=8000)'",
    "docker run -p {}:8000 image",
    "serve --port {} --model m-8000 --tag 8000.5 --path /v/8000 18000",
    "serve --port {} --support 8000",
    "serve --port {} --options '{{\"n\":8000}}'",
    "serve --port {} --db-port 8000 --upstream $DB_HOST:8000",
    "ssh -p 8000 host true; serve -p {}",
]
GUESSED = ["python3 server.py {}", "serve --listen {}", "P={}; serve $P", "serve ${{1:-{}}}"]
NEVER = [
    "serve --port $SKYSERVE_PORT --workers 8000",
    "vllm serve m --max-model-len 8000",
    "serve --max-batch 8000",
    "serve --maxBatch=8000",
    "BATCH_SIZE=8000 serve",
    'serve "${MAX_ITEMS:-8000}"',
    "serve --upstream http://db.internal:8000",
    "serve --redis-port 8000",
    "serve 8000 8000",
]


@pytest.mark.parametrize("script", SURE + GUESSED)
def test_the_port_is_rewritten(script):
    rewrite = port_rewrite.find(script.format(8000), {}, 8000)

    assert rewrite.script(script.format(8000), 21000) == script.format(21000)
    assert rewrite.guessed == (script in GUESSED)


@pytest.mark.parametrize("script", NEVER)
def test_other_numbers_are_not(script):
    assert not port_rewrite.find(script, {}, 8000)


@pytest.mark.parametrize(
    ("script", "envs", "moved", "guessed"),
    [
        ("serve", {"PORT": "8000", "LIMIT": "8000", "DB_PORT": "8000"}, {"PORT": "21000"}, False),
        ('serve --port "${P}" -n $N', {"P": "8000", "N": "8000"}, {"P": "21000"}, False),
        ("serve", {"FLASK_RUN_PORT": "8000", "N": "8000"}, {"FLASK_RUN_PORT": "21000"}, True),
        ("serve", {"OLLAMA_HOST": "0.0.0.0:8000"}, {"OLLAMA_HOST": "0.0.0.0:21000"}, True),
        ("serve -p $SKYSERVE_PORT", {"A": "localhost:8000"}, {"A": "localhost:21000"}, False),
        ("serve --port $N --max-len $N", {"N": "8000"}, {}, False),
        ("serve", {"MAX_TOKENS": "8000", "API": "http://far:8000", "PORT": "80"}, {}, False),
    ],
)
def test_variables(script, envs, moved, guessed):
    rewrite = port_rewrite.find(script, envs, 8000)

    assert (rewrite.variables(envs, 21000), rewrite.guessed) == (moved, guessed)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(SURE), min_size=1), st.lists(st.sampled_from(NEVER)), st.randoms())
def test_a_line_is_rewritten_alike_whatever_is_around_it(ports, others, random):
    lines = [(line.format(8000), line.format(21000)) for line in ports]
    lines += [(line, line) for line in others]
    random.shuffle(lines)
    written, expected = ("\n".join(column) for column in zip(*lines, strict=True))

    assert port_rewrite.find(written, {}, 8000).script(written, 21000) == expected


def test_the_numbers_that_may_be_fixed_ports():
    script = "engine 9001 --max-len 9002 $((9003 + ID)) far:9004 localhost:9005 # 9006"

    assert port_rewrite.possible_ports(script, {"E": "9007", "SIZE": "9008"}) == {9001, 9005, 9007}
