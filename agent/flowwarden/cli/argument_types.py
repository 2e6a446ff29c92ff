"""`type` functions for argparse, which the trainer's commands also use."""

import argparse
import re
from collections.abc import Callable


def make_argument_type[T](parse: Callable[[str], T], expected: str) -> Callable[[str], T]:
    """Report a ValueError of `parse` with `expected`. argparse would show the function's name."""

    def parse_argument(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"invalid value {text!r}: expected {expected}") from error

    return parse_argument


def make_integer_parser(max_value: int, min_value: int = 1) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        if not min_value <= int(text) <= max_value:
            raise ValueError(text)
        return int(text)

    return make_argument_type(parse_integer, f"an integer from {min_value} to {max_value}")


def parse_channel_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,31}", text):
        raise argparse.ArgumentTypeError("expected up to 32 lower-case letters, digits, - and _")
    return text
