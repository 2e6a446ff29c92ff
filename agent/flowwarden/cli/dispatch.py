"""Run one subcommand, and turn its errors into short messages.

A subcommand is a module with `add_arguments(parser)` and `run(args) -> int`. Only the chosen one is
imported, so that `status` does not load NumPy or LiteRT.
"""

import argparse
import codecs
import gc
import importlib
import io
import os
import signal
import sys
from contextlib import suppress
from itertools import dropwhile
from types import ModuleType

from flowwarden import __version__
from flowwarden.common.errors import FlowwardenError
from flowwarden.common.text import escape_control_characters, replace_unencodable

_ENCODING_ERROR_HANDLER = "flowwarden.replace_unencodable"


def dispatch_command(program: str, package: str, commands: dict[str, str], arguments: list[str]) -> int:
    _configure_standard_streams()
    arguments = list(dropwhile(lambda argument: argument == "--", arguments))
    parser = argparse.ArgumentParser(prog=program)
    parser.add_argument("--version", action="version", version=f"{program} {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    try:
        for name, summary in commands.items():
            subparser = subparsers.add_parser(name, help=summary)
            if arguments[:1] == [name]:
                command = _import_command(f"{package}.{name}")
                subparser.description = command.__doc__
                command.add_arguments(subparser)
        try:
            args = parser.parse_args(arguments)
            status: int = command.run(args)
            return status
        finally:
            _flush_stdout()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # the reader has exited, as `head` does
        return 128 + signal.SIGPIPE
    except FlowwardenError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    with suppress(OSError):
        print(
            f"{program}: " + "\n".join(map(escape_control_characters, message.split("\n"))), file=sys.stderr
        )
    return 1


def _configure_standard_streams() -> None:
    """Reopen closed streams on /dev/null, and make output work in any encoding.

    Otherwise the next opened file would get descriptor 0, 1 or 2. Standard input and output are opened in
    the opposite direction, so that a command that uses them fails with EBADF and loses no data silently.
    """
    for name, mode, flags in (
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, flags)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, closefd=False))
    codecs.register_error(_ENCODING_ERROR_HANDLER, replace_unencodable)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_ENCODING_ERROR_HANDLER)


def _flush_stdout() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        # Discard the buffer, or the interpreter's final flush reports the same error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        error.filename = "standard output"
        raise


def _import_command(name: str) -> ModuleType:
    """Modules live until exit, so the garbage collector need not scan them."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
