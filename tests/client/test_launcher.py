from pulumi_skyserve import processes
from pulumi_skyserve.client.local import launcher


def test_a_current_daemon_is_reached_while_the_start_lock_is_held(home):
    target = launcher.ensure_running(home)
    with processes.locked(home.start_lock):
        assert launcher.ensure_running(home) == target
