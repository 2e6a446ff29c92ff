"""Nothing is served or changed without a login, a known Host header and a CSRF token."""

import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.settings.schema import Settings
from flowwarden.settings.web import WebSettings
from flowwarden.storage.database import open_database
from flowwarden.triage.devices import list_devices
from flowwarden.triage.incident_filter import IncidentFilter
from flowwarden.triage.incidents import list_incidents
from flowwarden.web import access, credentials
from flowwarden.web.app import create_app
from flowwarden.web.context import WebSite

SECRET = "a-secret-for-tests"


def create_client(state_dir, is_logged_in=True, **web_settings):
    settings = Settings(state_dir=str(state_dir), web=WebSettings(**web_settings))
    client = create_app(WebSite(settings, SECRET)).test_client()
    if is_logged_in:
        assert client.get("/login", query_string={"token": SECRET}).status_code == 303
    return client


def list_routes(client, state_dir):
    with open_database(state_dir) as connection:
        values = {
            "incident_id": list_incidents(connection, IncidentFilter()).incidents[0].id,
            "device_id": list_devices(connection)[0].device.id,
            "mute_id": "m1",
        }
    return [
        (method, re.sub(r"<(\w+)>", lambda match: values[match[1]], rule.rule))
        for rule in client.application.url_map.iter_rules()
        for method in rule.methods & {"GET", "POST"}
        if rule.endpoint != "access.log_in"
    ]


def dump_store(state_dir):
    with open_database(state_dir) as connection:
        return list(connection.iterdump())


def get_csrf_token(client):
    return re.search(r'name="csrf_token" value="([^"]+)"', client.get("/login").text)[1]


@pytest.fixture(autouse=True)
def reset_limiter(monkeypatch):
    monkeypatch.setattr(access, "_limiter", access.LoginLimiter())


def test_without_a_login_every_route_gives_only_the_login_form(state_dir):
    client, expected_dump = create_client(state_dir, is_logged_in=False), dump_store(state_dir)
    form = {"csrf_token": get_csrf_token(client), "name": "x", "hours": "0", "label": "benign"}
    for method, path in [*list_routes(client, state_dir), ("GET", "/missing")]:
        response = client.open(path, method=method, data=form)
        assert response.status_code == 401 and "192.168" not in response.text, path
    assert dump_store(state_dir) == expected_dump


@pytest.mark.parametrize("token", [None, "", "wrong", "é"])
def test_without_the_csrf_token_nothing_changes(state_dir, token):
    client, expected_dump = create_client(state_dir), dump_store(state_dir)
    form = {"csrf_token": token, "name": "x", "hours": "0", "label": "benign"}
    for method, path in list_routes(client, state_dir):
        assert client.open(path, method=method, data=form).status_code == (
            403 if method == "POST" else 200
        ), path
    assert dump_store(state_dir) == expected_dump


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [
        ("127.0.0.1:8731", 303),
        ("[::1]:8731", 303),
        ("Sensor.test", 303),
        ("attacker.test", 400),
        ("localhost.attacker.test:8731", 400),
        ("x.sensor.test", 400),
    ],
)
def test_only_known_host_names_are_served(tmp_path, host, expected_status):
    client = create_client(tmp_path, is_logged_in=False, proxy_url="https://sensor.test")
    response = client.get(f"/login?token={SECRET}", headers={"Host": host})
    assert response.status_code == expected_status
    assert ("Secure" in response.headers.get("Set-Cookie", "")) == (host == "Sensor.test")


def test_failed_logins_block_their_client_but_not_another(tmp_path):
    client = create_client(tmp_path, is_logged_in=False)
    tokens = ["wrong"] * access.MAX_FAILURES + [SECRET]
    assert [client.get(f"/login?token={token}").status_code for token in tokens] == [
        401
    ] * access.MAX_FAILURES + [429]
    assert client.get(f"/login?token={SECRET}", environ_base={"REMOTE_ADDR": "127.0.0.2"}).status_code == 303


def test_a_link_expires_and_works_only_with_its_secret(monkeypatch):
    token, now = credentials.create_login_token(SECRET), time.time()
    assert credentials.is_valid_credential(SECRET, token) and not credentials.is_valid_credential(
        "other", token
    )
    monkeypatch.setattr(time, "time", lambda: now + credentials.TOKEN_LIFETIME_SECONDS + 2)
    assert not credentials.is_valid_credential(SECRET, token)


def test_the_secret_is_generated_once_and_is_private(tmp_path):
    secret = credentials.load_secret(tmp_path)
    assert secret == credentials.load_secret(tmp_path) != credentials.load_secret(tmp_path / "other")
    assert (tmp_path / "store/web-secret").stat().st_mode & 0o007 == 0


def test_any_parameters_give_a_page_and_no_server_error(demo_state_dir):
    client = create_client(demo_state_dir)
    names = st.sampled_from(["status", "severity", "family", "host", "offset", "hours", "search", "token"])
    values = (
        st.text(max_size=20)
        | st.integers().map(str)
        | st.sampled_from(["all", "high", "10.0.0.0/8", "9" * 30])
    )

    @given(
        st.sampled_from(["/", "/incidents", "/devices", "/mutes", "/login"]),
        st.dictionaries(names, values),
        values,
    )
    def check_requests(path, parameters, selector):
        assert client.get(path, query_string=parameters).status_code < 500
        assert client.get(f"{path.rstrip('/')}/x{selector}").status_code < 500

    check_requests()


def test_a_missing_or_damaged_store_is_explained(tmp_path):
    client = create_client(tmp_path)
    assert "Nothing has been recorded yet" in client.get("/devices").text
    with open_database(tmp_path, create=True):
        assert "The sensor is stopped" in client.get("/").text
        assert "No device has been seen yet" in client.get("/devices").text
    (tmp_path / "store/flowwarden.db").write_bytes(b"x" * 8192)
    assert client.get("/").status_code == 503
