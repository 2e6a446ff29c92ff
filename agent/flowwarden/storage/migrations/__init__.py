"""Schema migrations. The module `vN_topic` has the `STATEMENTS` that upgrade version N - 1 to N.

A released migration never changes.
"""

import importlib
import pkgutil
from functools import cache


@cache
def find_migrations() -> dict[int, str]:
    """Return the module name of each version, in ascending order."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return dict(sorted((int(name[1:].partition("_")[0]), name) for name in names))


def get_latest_version() -> int:
    return max(find_migrations())


def list_statements(current_version: int) -> list[str]:
    """Return the SQL statements that upgrade `current_version` to the latest version."""
    return [
        statement
        for version, name in find_migrations().items()
        if version > current_version
        for statement in importlib.import_module(f"{__name__}.{name}").STATEMENTS
    ]
