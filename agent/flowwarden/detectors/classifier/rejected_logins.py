"""Signs of a rejected login.

A server rejects a credential with a short reply, and then either disconnects or has delayed that reply as a
rate limit. Other exchanges can look the same, so these signs count only when they repeat.
"""

import numpy as np

from flowwarden.common.time_units import SECOND_US
from flowwarden.schema.arrays import Column, Mask, Records

MAX_UNPADDED_REQUEST_BYTES = 48
_MAX_CLIENT_BYTES = 4096
_MAX_SERVER_BYTES = 8192  # room for a certificate chain or a key exchange
_MAX_REFUSAL_BYTES = 160
_MAX_STATUS_CODE_BYTES = 16  # shorter than any HTTP response
_MAX_REFUSAL_DELAY_US = 20 * SECOND_US  # a long poll takes longer
_MAX_LOGOUT_MESSAGES = 2
_MAX_LOGOUT_BYTES = 13
_MAX_ENCRYPTED_LOGOUT_BYTES = 48
_MIN_KEY_EXCHANGE_BYTES = 700
_MAX_PLAIN_LOGIN_MESSAGES = 5  # a greeting, and an exchange each for the user name and the password
_MIN_CREDENTIAL_BYTES = 8
_TLS_1_2_ALERT_BYTES, _TLS_1_3_ALERT_BYTES = 31, 24
_REDIS_PORT, _REDIS_WRONGPASS_BYTES = 6379, 64


def is_rejected_login(stats: Records) -> Mask:
    """`stats` is of dtype `CONNECTION_STATS`, in any shape."""
    server, message_count, reply_size = stats["server"], stats["message_count"], stats["last_reply_size"]
    request_size, delayed_size = stats["last_request_size"], stats["delayed_reply_size"]
    is_delayed = (
        (stats["delayed_reply_number"] > 1)
        & (message_count - stats["delayed_reply_number"] <= _MAX_LOGOUT_MESSAGES)
        & (delayed_size >= _MAX_STATUS_CODE_BYTES)
        & (delayed_size <= _MAX_REFUSAL_BYTES)
        & ~_is_tls_closure(stats, delayed_size)
        # A tap that delivers replies before their requests turns a poller's timer into a delay.
        & ((delayed_size > request_size) | (request_size > MAX_UNPADDED_REQUEST_BYTES))
        & (server["max_response_time"] <= _MAX_REFUSAL_DELAY_US)
    )
    is_disconnected = (
        (stats["closed_by_server"] > 0)
        & _has_final_reply(stats)
        & (request_size > np.where(is_encrypted(stats), _MAX_ENCRYPTED_LOGOUT_BYTES, _MAX_LOGOUT_BYTES))
        & ~_is_tls_closure(stats, reply_size)
        & ((message_count > 2) | (reply_size <= _MAX_STATUS_CODE_BYTES))
    )
    is_rejected: Mask = (
        (is_delayed | is_disconnected)
        & (stats["closed_by_client"] + stats["closed_by_server"] > 0)
        & (reply_size <= _MAX_REFUSAL_BYTES)
        & (stats["client"]["payload_bytes"] <= _MAX_CLIENT_BYTES)
        & (server["payload_bytes"] <= _MAX_SERVER_BYTES)
    )
    return is_rejected


def is_explained_refusal(stats: Records) -> Mask:
    """Match a short connection that ends with an error text, which is longer than an acknowledgement."""
    request_size, reply_size = stats["last_request_size"], stats["last_reply_size"]
    is_explained: Mask = (
        _has_final_reply(stats)
        & (stats["message_count"] <= _MAX_PLAIN_LOGIN_MESSAGES)
        & (request_size >= _MIN_CREDENTIAL_BYTES)
        & (reply_size >= np.maximum(request_size, _MAX_STATUS_CODE_BYTES))
        & (reply_size <= _MAX_REFUSAL_BYTES)
        & ~is_encrypted(stats)
    )
    return is_explained


def is_redis_refusal(stats: Records, ports: Column) -> Mask:
    """Redis neither delays nor disconnects, so only the size of its fixed error texts shows a refusal."""
    is_refusal: Mask = (
        (ports == _REDIS_PORT)
        & (stats["server"]["first_size"] == _REDIS_WRONGPASS_BYTES)
        & (stats["message_count"] <= _MAX_PLAIN_LOGIN_MESSAGES)
    )
    return is_refusal


def is_encrypted(stats: Records) -> Mask:
    """In a connection that holds only a login, nothing but a key exchange is this large."""
    has_key_exchange: Mask = stats["server"]["payload_bytes"] >= _MIN_KEY_EXCHANGE_BYTES
    return has_key_exchange


def _is_tls_closure(stats: Records, size: Column) -> Mask:
    is_closure: Mask = is_encrypted(stats) & ((size == _TLS_1_2_ALERT_BYTES) | (size == _TLS_1_3_ALERT_BYTES))
    return is_closure


def _has_final_reply(stats: Records) -> Mask:
    has_final_reply: Mask = stats["message_count"] % 2 == stats["server_sent_first"]
    return has_final_reply


def is_possible_rejection(stats: Records) -> Mask:
    """Also match a connection whose server sent no more than a refusal, without delay or disconnection."""
    server_bytes = stats["server"]["payload_bytes"]
    is_possible: Mask = is_rejected_login(stats) | ((server_bytes > 0) & (server_bytes <= _MAX_REFUSAL_BYTES))
    return is_possible
