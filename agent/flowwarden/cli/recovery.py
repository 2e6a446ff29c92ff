"""Recover `state_dir` and `alerts.log` from a settings file that does not load.

The file may have a syntax error, or a typo in those very keys, so it is scanned as text.
"""

import json
import re
from difflib import SequenceMatcher
from pathlib import Path

from flowwarden.daemon.status_socket import has_status_socket
from flowwarden.settings.schema import AlertSettings, Settings
from flowwarden.settings.yaml_reader import MAX_FILE_BYTES

_COMMENT = re.compile(r"(?m)(?<!\S)#.*")
_ENTRY = re.compile(
    r"""(?mx) (?<![\w/.-]) ([\w.-]{1,64}+) [\s:=;\["']++
    ( [^\s:,{}\]"'\0/]*+ / [^\n,{}\]"'\0]*+             # a path, which may contain spaces
    | [^\s:,{}\]"'\0]++ (?= [ \t\r]*+ (?:$|[,}\]"']) )  # or a single word
    )"""
)
_MIN_KEY_SIMILARITY = 0.65  # `lgo` is 0.67 similar to `log`


def recover_paths(path: Path) -> Settings:
    """Return the default settings, with the state directory and the log that the file appears to name."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES)
    text = _COMMENT.sub("", content.decode(json.detect_encoding(content), errors="replace"))
    entries = [(key.lower().rpartition(".")[2], value.strip()) for key, value in _ENTRY.findall(text)]
    defaults = Settings()
    state_dir = _find_value(entries, "state_dir") or defaults.state_dir
    candidates = (state_dir, *(value for _, value in entries), defaults.state_dir)
    return Settings(
        state_dir=next((each for each in candidates if has_status_socket(Path(each))), state_dir),
        alerts=AlertSettings(log=_find_value(entries, "log") or defaults.alerts.log),
    )


def _find_value(entries: list[tuple[str, str]], expected_key: str) -> str | None:
    """Return the value of the key that is most similar to `expected_key`, if any is similar enough."""
    scores = [SequenceMatcher(None, key, expected_key).ratio() for key, _ in entries]
    best_score = max(scores, default=0)
    return entries[scores.index(best_score)][1] if best_score >= _MIN_KEY_SIMILARITY else None
