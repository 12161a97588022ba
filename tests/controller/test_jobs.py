"""Pools and their jobs."""

import pytest

from pulumi_skyserve.client.errors import RefusedError
from pulumi_skyserve.errors import SkyServeError
from pulumi_skyserve.wire import jobs_pb2 as wire
from tests.support import machine, wait_until
from tests.support.engine import Engine


@pytest.fixture
def pool(engine):
    return Engine(kind="pool")


def submit(local, script):
    added = local.jobs().add("job", "me")
    local.jobs().queue(added, f"import os\nos.execvp('bash', ['bash', '-c', {script!r}])", "p")
    return added.job_id


def held(local, release):
    """A job that runs until a file exists."""
    return submit(local, f"until [ -e {release} ]; do sleep 0.05; done; echo released")


def outcome(local, job_id):
    replies = list(local.jobs().tail_logs(job_id, follow=True))
    return replies[-1].exit_code, "".join(reply.log_line for reply in replies)


def workers(local):
    return {row.replica_id: row for row in local.find("p", "pool").replicas}


def test_every_call_of_the_protocol(pool, local, tmp_path):
    pool.up(name="p", workers=1)
    jobs = local.jobs()
    done, failed = submit(local, "echo a; echo b"), submit(local, "exit 3")
    assert outcome(local, done) == (0, "a\nb\n")
    assert outcome(local, failed)[0] == 100
    running, waiting, last = (held(local, tmp_path / "never") for _ in range(3))
    wait_until(lambda: jobs.statuses([running]) == {running: "RUNNING"})
    jobs.update_status()
    runner = local._runner  # It makes the calls that the product's client has no use for.
    unfinished = runner.repeat(wire.GetJobQueueRequest(all_jobs=False), wire.GetJobQueueResponse)
    request = wire.GetJobEndedTimestampRequest(job_id=done)
    ended = runner.repeat(request, wire.GetJobEndedTimestampResponse)
    request = wire.GetJobSubmittedTimestampRequest(job_id=done)
    submitted = runner.repeat(request, wire.GetJobSubmittedTimestampResponse)
    request = wire.GetLogDirsForJobsRequest(job_ids=[done, 99])
    log_dirs = runner.repeat(request, wire.GetLogDirsForJobsResponse).job_log_dirs
    tail = runner.stream(wire.TailLogsRequest(job_id=done, tail=1), wire.TailLogsResponse, 60)

    assert [job.job_id for job in unfinished.jobs] == [last, waiting, running]
    assert jobs.statuses([done, failed, 99]) == {
        done: "SUCCEEDED",
        failed: "FAILED",
        99: "UNSPECIFIED",
    }
    assert jobs.statuses([]) == {last: "PENDING"}
    assert abs(ended.timestamp - submitted.timestamp) < 300
    assert set(log_dirs) == {done}
    assert [r.log_line for r in tail] == ["b\n", ""]
    assert outcome(local, 99)[0] == 102
    assert list(jobs.cancel([waiting, done])) == [waiting]
    assert outcome(local, waiting) == (103, f"[skyserve] job {waiting} was cancelled\n")
    runner.call(wire.FailAllInProgressJobsRequest(), wire.FailAllInProgressJobsResponse)
    assert set(jobs.statuses([running, last]).values()) == {"FAILED_DRIVER"}
    with pytest.raises(RefusedError, match=r"no pool 'other'\. Pools: p"):
        jobs.queue(jobs.add("job", "me"), "pass", "other")


def test_shrinking_takes_the_idle_worker(pool, local, tmp_path):
    pool.up(name="p", workers=2)
    first, second = held(local, tmp_path / "first"), held(local, tmp_path / "second")
    assert [row.used_by for row in workers(local).values()] == [(first,), (second,)]
    (tmp_path / "first").touch()
    outcome(local, first)

    pool.up(name="p", workers=1)

    assert list(workers(local)) == [2]
    (tmp_path / "second").touch()
    assert outcome(local, second) == (0, "released\n")


def test_an_update_lets_a_job_finish_and_new_jobs_see_the_new_setup(pool, local, tmp_path):
    pool.up(name="p", workers=1, setup="echo old > f")
    job = held(local, tmp_path / "go")

    pool.up(name="p", workers=1, setup="echo new > f")

    assert outcome(local, submit(local, "cat f")) == (0, "new\n")
    (tmp_path / "go").touch()
    assert outcome(local, job) == (0, "released\n")
    wait_until(lambda: list(workers(local)) == [2])


def test_new_workers_have_the_workdir_and_a_secret_that_an_argument_filled(pool, local, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/f").write_text("file")
    (tmp_path / "pool.yaml").write_text("pool: {workers: 9}\nworkdir: app\nsecrets: {KEY: null}\n")
    for count in (2, 1, 3):
        made = pool.up(name="p", task_file="pool.yaml", workers=count, secrets={"KEY": "hunter2"})
        assert made["ready_workers"] == count

    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    jobs = [
        submit(local, f"{wait}; cat f; echo ${{#KEY}} $KEY $SKYPILOT_SERVE_REPLICA_ID")
        for _ in "abc"
    ]
    (tmp_path / "go").touch()
    assert [outcome(local, job)[1] for job in jobs] == [f"file7 [secret] {i}\n" for i in (1, 3, 4)]


def test_a_failing_setup_fails_the_pool_with_its_log(pool):
    with pytest.raises(SkyServeError, match=r"(?s)worker 1 is FAILED: setup exited.*no model"):
        pool.up(name="p", workers=1, setup="echo no model; exit 1")


def test_purging_a_pool_ends_its_jobs_with_a_reason(pool, local, home, tmp_path):
    pool.up(name="p", workers=1, purge=True)
    jobs = [held(local, tmp_path / "never") for _ in range(2)]

    pool.destroy()

    for job in jobs:
        code, text = outcome(local, job)
        assert code == 103
        assert "its pool was deleted" in text
    assert not machine.replica_processes(home)


def test_a_pool_grows_with_its_queue_and_stops_no_busy_worker(pool, local, tmp_path):
    (tmp_path / "pool.yaml").write_text(
        "pool: {min_workers: 0, max_workers: 3,"
        " upscale_delay_seconds: 0, downscale_delay_seconds: 0}"
    )
    pool.up(name="p", task_file="pool.yaml")
    wait_until(lambda: not workers(local))  # The one that proved its `setup` goes again.
    jobs = [held(local, tmp_path / ("first" if n < 5 else "last")) for n in range(6)]

    wait_until(lambda: sum(bool(row.used_by) for row in workers(local).values()) == 3)
    (tmp_path / "first").touch()
    wait_until(lambda: [row.used_by for row in workers(local).values()] == [(jobs[-1],)])
    (tmp_path / "last").touch()

    assert [outcome(local, job)[0] for job in jobs] == [0] * 6
    wait_until(lambda: not workers(local))
