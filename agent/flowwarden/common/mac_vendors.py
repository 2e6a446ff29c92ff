"""Look up who made a network interface, in an offline copy of the IEEE's table."""

from collections.abc import Iterable

from flowwarden.common.addresses import is_random_mac


def find_vendor(macs: Iterable[str]) -> str | None:
    """Return the vendor of the first of `macs` that has one. A random MAC has none."""
    import asyncio  # these imports are for commands only: they would add megabytes to the daemon

    import aiooui

    if not aiooui.is_loaded():
        asyncio.run(aiooui.async_load())
    return next(filter(None, (aiooui.get_vendor(mac) for mac in macs if not is_random_mac(mac))), None)
