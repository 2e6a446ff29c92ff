"""The `flowwarden-trainer` command."""

import sys

from flowwarden.cli.cpu_check import require_supported_cpu
from flowwarden.cli.dispatch import dispatch_command

COMMANDS = {
    "train": "train a bundle from flow rows and captures",
    "evaluate": "score labelled data with a bundle",
    "compare": "compare classifiers and balancing methods",
    "crossval": "cross-validate the hybrid",
    "tune": "search batch size, epochs and learning rate",
    "lab": "record labelled traffic in network namespaces",
    "publish": "sign a bundle and publish it to a directory",
}


def main() -> int:
    # Polars and TensorFlow need x86-64-v3. `lab` and `publish` import neither.
    x86_64_level = 2 if sys.argv[1:2] in (["lab"], ["publish"]) else 3
    require_supported_cpu("flowwarden-trainer", x86_64_level=x86_64_level)
    try:
        return dispatch_command("flowwarden-trainer", __name__, COMMANDS, sys.argv[1:])
    except ModuleNotFoundError as error:
        sys.exit(f'flowwarden-trainer: {error.name} is not installed; run: pip install ".[trainer]"')
