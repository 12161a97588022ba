"""nginx on loopback, as a proxy to compare the load balancer with."""

import contextlib
import shutil
import socket
import subprocess

from tests.support.waiting import wait_until

PROGRAM = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")


def config(port, action, settings=""):
    return f"""
        daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {{}}
        http {{
            access_log off; client_body_temp_path .; proxy_temp_path .;
            fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            {settings}
            server {{ listen 127.0.0.1:{port}; location / {{ {action} }} }}
        }}
    """


@contextlib.contextmanager
def running(folder, action, settings=""):
    """Yields its port."""
    assert PROGRAM, "nginx is missing. On Debian: apt-get install nginx-light"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "nginx.conf").write_text(config(port, action, settings))

    def accepts():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([PROGRAM, "-p", folder, "-e", "stderr", "-c", "nginx.conf"]) as process:
        try:
            wait_until(accepts)
            yield port
        finally:
            process.terminate()
