"""Terminate TLS, which waitress cannot, and forward each connection to the loopback port."""

import asyncio
import socket
import ssl
from contextlib import closing, suppress
from pathlib import Path

from flowwarden.common.errors import FlowwardenError

_HANDSHAKE_TIMEOUT_SECONDS = 10
_CHUNK_BYTES = 65536


def load_tls_context(path: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(path, password="")
    except OSError as error:
        raise FlowwardenError(
            f"cannot load a certificate and its unencrypted key from {path}: {error}"
        ) from error
    return context


async def forward_connections(
    listener: socket.socket, context: ssl.SSLContext, backend: tuple[str, int], clients: dict[int, str]
) -> None:
    """While a connection is open, `clients` has its client's address under the backend's remote port."""

    async def forward_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(writer):
            backend_reader, backend_writer = await asyncio.open_connection(*backend)
            port = backend_writer.get_extra_info("sockname")[1]
            clients[port] = writer.get_extra_info("peername")[0]
            await asyncio.gather(_copy_stream(reader, backend_writer), _copy_stream(backend_reader, writer))
            clients.pop(port, None)

    server = await asyncio.start_server(
        forward_connection, sock=listener, ssl=context, ssl_handshake_timeout=_HANDSHAKE_TIMEOUT_SECONDS
    )
    await server.serve_forever()


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError), closing(writer):
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
