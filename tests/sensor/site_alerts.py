"""The EVE records of the attacks in the modules `*_attacks.py`, which have devices, MACs and domains."""

import importlib
from functools import cache
from pathlib import Path

from sensor_runner import analyze_packets


@cache
def collect_site_alerts():
    paths = sorted(Path(__file__).parent.glob("*_attacks.py"))
    attacks = [
        attack for path in paths for attack in importlib.import_module(f"sensor.{path.stem}").ATTACKS.values()
    ]
    return tuple(alert for attack in attacks for alert in analyze_packets(attack()).alerts)
