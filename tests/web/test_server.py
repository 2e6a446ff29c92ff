"""The listeners: TLS for the LAN, and systemd's socket activation."""

import http.client
import socket
import ssl
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from flowwarden.web.access import MAX_FAILURES
from namespaces import PEER_ADDRESS, SENSOR_ADDRESS, create_network, require_programs

_SHORT_IDLE_TIMEOUT = """
import os, sys
os.dup2(int(sys.argv.pop()), 3)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS="1")
from flowwarden.cli import main
from flowwarden.web import server
server.IDLE_TIMEOUT_SECONDS = 3
raise SystemExit(main())
"""


def get_status(connection, path):
    connection.request("GET", path)
    with connection.getresponse() as response:
        response.read()
        return response.status


@require_programs("openssl")
def test_the_lan_is_served_only_with_tls_and_each_client_has_its_own_login_limit(tmp_path, start_server):
    (settings_path := tmp_path / "settings.yaml").write_text(
        f"state_dir: {tmp_path}\nweb:\n  lan_url: https://{SENSOR_ADDRESS}:8443\n"
    )
    with create_network(tmp_path) as network:
        network.add_veth_pair()
        network.sensor_host.run_ip("link set dev lo up")
        network.peer_host.run_ip("address add 10.99.0.3/24 dev eth0")
        links = start_server("--config", settings_path, command_prefix=network.sensor_host.command_prefix)
        loopback_link, lan_link = map(urlsplit, links)
        context = ssl.create_default_context(cafile=tmp_path / f"store/web-{SENSOR_ADDRESS}.pem")
        login_path = f"/login?{lan_link.query}"
        with network.peer_host.enter_namespace():
            blocked, other = (
                http.client.HTTPSConnection(
                    lan_link.netloc, context=context, source_address=(source, 0), timeout=30
                )
                for source in (PEER_ADDRESS, "10.99.0.3")
            )
            assert {get_status(blocked, "/login?token=wrong") for _ in range(MAX_FAILURES)} == {401}
            assert (get_status(blocked, login_path), get_status(other, login_path)) == (429, 303)
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((SENSOR_ADDRESS, loopback_link.port), 30)
            with pytest.raises((OSError, http.client.HTTPException)):
                get_status(http.client.HTTPConnection(lan_link.netloc, timeout=30), login_path)


def test_a_socket_activated_server_logs_no_link_and_exits_when_idle(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
        connection.request("GET", "/")
        command = [
            sys.executable,
            "-c",
            _SHORT_IDLE_TIMEOUT,
            "web",
            "--state-dir",
            tmp_path,
            str(listener.fileno()),
        ]
        result = subprocess.run(
            command, pass_fds=[listener.fileno()], capture_output=True, text=True, timeout=60
        )
    assert (connection.getresponse().status, result.returncode, result.stdout + result.stderr) == (401, 0, "")


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("lan_url: http://sensor.test", "must use HTTPS"),
        ("proxy_url: https://sensor.test/flowwarden", "only a host name"),
        ("lan_url: https://sensor.test:99999", "out of range"),
        ("lan_url: https://a.test\n  proxy_url: https://b.test", "not both"),
    ],
)
def test_an_unusable_url_is_rejected(flowwarden, tmp_path, text, expected_error):
    (path := tmp_path / "settings.yaml").write_text(f"web:\n  {text}\n")
    assert expected_error in flowwarden("settings", "--config", path).stderr
