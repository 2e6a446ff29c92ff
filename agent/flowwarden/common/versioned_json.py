"""JSON documents that state their format version."""

from pathlib import Path

import msgspec

from flowwarden.common.errors import FlowwardenError


class _FormatHeader(msgspec.Struct):
    format: int = 1


def decode_versioned_json[T](content: bytes, document_type: type[T], supported_format: int, path: Path) -> T:
    """Check the format first, so that a newer document is not reported as corrupt.

    `document_type` must accept every format from 1 to `supported_format`.
    """
    actual_format = msgspec.json.decode(content, type=_FormatHeader).format
    if not 1 <= actual_format <= supported_format:
        raise FlowwardenError(
            f"{path} has format {actual_format}, but this release reads format {supported_format}; "
            "update Flowwarden"
        )
    return msgspec.json.decode(content, type=document_type)
