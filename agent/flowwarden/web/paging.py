"""Split a long list into pages."""

from urllib.parse import urlencode

from flask import request

PAGE_SIZE = 50


def get_offset() -> int:
    return max(request.args.get("offset", 0, type=int), 0)


def get_page_links(total_count: int) -> dict[str, str]:
    """Return the URLs of the neighbouring pages, with the current filters."""
    offsets = {"Previous": get_offset() - PAGE_SIZE, "Next": get_offset() + PAGE_SIZE}
    return {
        label: "?" + urlencode(request.args.to_dict() | {"offset": offset})
        for label, offset in offsets.items()
        if 0 <= offset < total_count
    }
