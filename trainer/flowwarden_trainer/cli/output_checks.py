"""Validate a command's output paths before it starts to work."""

import os
from collections.abc import Sequence
from pathlib import Path

from flowwarden.common.errors import FlowwardenError
from flowwarden.common.output_paths import check_output_path


def check_outputs(
    files: Sequence[Path], inputs: Sequence[Path | None], directories: Sequence[Path] = ()
) -> None:
    """Raise unless `files` and `directories` can be written without replacing a capture or an input."""
    resolved_files = [path.resolve() for path in files]
    required_directories = [path.resolve() for path in (*directories, *(path.parent for path in files))]
    for path, resolved_path in zip(files, resolved_files, strict=True):
        check_output_path(path, filter(None, inputs))
        if path.exists() and not path.is_file():
            raise FlowwardenError(f"{path} is not a regular file; choose another output path")
        if resolved_files.count(resolved_path) > 1 or any(
            directory.is_relative_to(resolved_path) for directory in required_directories
        ):
            raise FlowwardenError(f"two outputs need the path {path}; choose another for one of them")
    for directory in required_directories:
        ancestor = next(filter(Path.exists, (directory, *directory.parents)))
        if not (ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)):
            raise FlowwardenError(f"{ancestor} is not a writable directory; choose another output path")


def check_temporary_directories(directories: Sequence[Path], paths: Sequence[Path | None]) -> None:
    """Raise if one of `paths` is inside one of `directories`, which the command deletes."""
    for path in filter(None, paths):
        for directory in directories:
            if path.resolve().is_relative_to(directory):
                raise FlowwardenError(
                    f"{path} is in the temporary directory {directory}, which is deleted after training; "
                    "move it, or choose another bundle directory with -o"
                )
