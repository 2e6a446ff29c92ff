import re
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.resources import PROFILES
from flowwarden.install.profiles import list_profiles
from flowwarden.settings.loader import load_settings
from flowwarden.settings.schema import AllowlistEntry, Settings
from flowwarden.settings.yaml_reader import MAX_FILE_BYTES, parse_yaml

CLEAN_YAML = "capture:\n  interfaces: [eth0]\n  promiscuous: false\nlimits:\n  flows: 1000\n"


def parse_settings(text):
    return parse_yaml(text if isinstance(text, bytes) else text.encode(), Settings, "settings")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("captur:\n  filter: tcp", "line 1: unknown key captur; the nearest valid key is capture"),
        ("capture:\n  interface: eth0", "line 2: unknown key capture.interface; .* is capture.interfaces"),
        ("allowlist: []", "nearest valid key is detection.allowlist"),
        ("detection:\n  allowlist:\n    - source: ::1", "is detection.allowlist.sources"),
        ("limits:\n  flows: many", "line 2: limits.flows cannot be 'many'"),
        ("limits:\n  flows: 3", "limits.flows cannot be '3'.* >= 256"),
        ("alerts:\n  log_megabytes: .nan", "alerts.log_megabytes cannot be"),
        ("alerts:\n  log_megabytes: nan", "alerts.log_megabytes cannot be"),
        ("alerts:\n  journal: maybe", "alerts.journal cannot be 'maybe'"),
        ("alerts:\n  log: [a, b]", "alerts.log takes one value"),
        ("alerts: quiet", "alerts must hold `key: value` lines"),
        ("limits: {}\nlimits: {}", "line 2: limits is given twice"),
        ("capture:\n  interfaces: eth0 eth1", "is not a valid interface name"),
        ("capture:\n  interfaces: eth0,eth1", "is not a valid interface name"),
        ("capture:\n  interfaces: [eth0, eth0]", "eth0 is listed twice"),
        ("detection:\n  home_networks: [10.0.0.300]", "home_networks.*10.0.0.300"),
        ("detection:\n  allowlist:\n    - hosts: [printer]", "allowlist.*printer"),
        ("detection:\n  allowlist:\n    - families: [scans]", "choose from .*scan"),
        ("detection:\n  allowlist:\n    - {}", "would allow everything"),
        ("detection:\n  allowlist:\n    - hosts:\n      families: scan", "allowlist.hosts cannot be empty"),
        ("detection:\n  allowlist:\n    - {hosts: [], families: [scan]}", "allowlist.hosts"),
        ("capture:\n\tfilter: tcp", "line 2: .*tab"),
        ("a: " + "[" * 10**5, "nest"),
        ("capture:\n  filter: not\xa0tcp", "capture.filter cannot be .*no-break spaces"),
        ("capture:\n  filter: host caf\xe9", "capture.filter cannot be .*an invalid character"),
        (b"# caf\xe9\n", "not UTF-8"),
        ("a: " + "[" * 20 + "]" * 20, "nested over 16 levels"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_invalid_file_is_rejected_with_its_cause(text, cause):
    with pytest.raises(FlowwardenError, match=cause):
        parse_settings(text)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN_YAML.encode("utf-16"),
        f"---\n{CLEAN_YAML}health:\n...\n",
        CLEAN_YAML.replace("[eth0]", "eth0").replace("false", "No").replace("1000", "'1000'"),
    ],
)
def test_encoding_and_notation_do_not_change_the_settings(content):
    assert parse_settings(content) == parse_settings(CLEAN_YAML) != Settings()


def test_an_address_is_never_parsed_as_a_number():
    (entry,) = parse_settings("detection:\n  allowlist:\n    - hosts: 1:2:3:4:5:6:7:8").detection.allowlist
    assert entry == AllowlistEntry(hosts=["1:2:3:4:5:6:7:8"])


def test_size_and_aliases_have_limits(tmp_path):
    (tmp_path / "large").write_bytes(b"#" * (MAX_FILE_BYTES + 1))
    with pytest.raises(FlowwardenError, match="over the limit"):
        load_settings(tmp_path / "large")
    with pytest.raises(FlowwardenError, match="aliases expand"):
        parse_settings("detection:\n  allowlist: [&a {ports: [" + "1," * 1000 + "]}" + ", *a" * 1000 + "]")


@given(st.integers(0, len(CLEAN_YAML)), st.integers(0, 9), st.text("ab1 \n\t:-[]{}&*!#'\"?|<=", max_size=6))
def test_any_typo_gives_settings_or_an_error_message(index, deleted_count, inserted_text):
    with suppress(FlowwardenError):
        assert isinstance(
            parse_settings(CLEAN_YAML[:index] + inserted_text + CLEAN_YAML[index + deleted_count :]), Settings
        )


@pytest.mark.parametrize("command", ["run", "settings"])
def test_a_wrong_path_and_a_misspelled_key_are_reported(flowwarden, tmp_path, command):
    path = tmp_path / "site.yaml"
    for cause in ("site.yaml: No such file", "nearest valid key is health"):
        result = flowwarden(command, "--config", path)
        assert result.returncode == 1 and cause in result.stderr and result.stderr.count("\n") == 1
        path.write_text("helth:\n")


def test_the_printed_settings_read_back_the_same(flowwarden, tmp_path):
    path = tmp_path / "site.yaml"
    path.write_text(CLEAN_YAML + "detection:\n  allowlist:\n    - ports: 22\n")
    assert parse_settings(flowwarden("settings", "--config", path).stdout) == load_settings(path)


@pytest.mark.parametrize("name", list_profiles())
def test_each_profile_is_valid_and_has_its_memory_in_the_manual(name):
    assert load_settings(PROFILES / f"{name}.yaml").capture.interfaces == ["eth0"]
    assert f"| `{name}` |" in (Path(__file__).parents[2] / "docs/performance.md").read_text()


def test_the_manual_has_every_key_and_valid_examples():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    for section, keys in msgspec.to_builtins(Settings()).items():
        for key in [f"{section}.{key}" for key in keys] if isinstance(keys, dict) else [section]:
            assert f"`{key}`" in manual
    examples = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert examples and all(parse_settings(text) != Settings() for text in examples)
