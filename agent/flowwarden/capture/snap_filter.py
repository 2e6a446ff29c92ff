"""Extend a BPF filter so that it returns whole the packets whose payload is decoded.

A filter's return value is the number of bytes that the kernel copies. All other packets keep the short snap
length, so the ring buffer holds as many of them as before.
"""

from typing import NamedTuple

WHOLE_PACKET_BYTES = 9216
"""A jumbo frame."""

_MESSAGES = "udp port (53 or 67 or 68 or 546 or 547 or 5353) or (icmp6 and ip6[40] >= 134 and ip6[40] <= 136)"
_IPV6_EXTENSIONS = "ip6[6] = 0 or ip6[6] = 43 or ip6[6] = 60 or (ip6[6] = 44 and ip6[42:2] < 8)"
# A filter cannot find a message inside these. Their bulk traffic comes in larger packets than messages do.
_ENCAPSULATIONS = (
    "not (ip or ip6) or proto (4 or 41 or 47 or 51)"
    " or udp port (2152 or 4789 or 5247 or 6081 or 7932 or 8472 or 37008)"
)
WHOLE_PACKET_FILTER = f"{_MESSAGES} or {_IPV6_EXTENSIONS} or (len <= 1280 and ({_ENCAPSULATIONS}))"

_LOAD_LENGTH, _JUMP, _JUMP_IF_GREATER, _RETURN = 0x80, 0x05, 0x25, 0x06


class Instruction(NamedTuple):
    code: int
    true_offset: int
    false_offset: int
    operand: int


def combine_filters(
    user_program: list[Instruction], whole_packet_program: list[Instruction], snap_length: int
) -> list[Instruction]:
    """Accept the packets of `user_program`, and cut those that `whole_packet_program` rejects."""
    end = len(user_program)
    return [
        *(
            Instruction(_JUMP, 0, 0, end - index - 1) if each.code == _RETURN and each.operand else each
            for index, each in enumerate(user_program)
        ),
        # A load past a packet's end would drop it. No load goes as far as the shortest snap length.
        Instruction(_LOAD_LENGTH, 0, 0, 0),
        Instruction(_JUMP_IF_GREATER, 1, 0, snap_length),
        Instruction(_RETURN, 0, 0, WHOLE_PACKET_BYTES),
        *(
            each._replace(operand=each.operand or snap_length) if each.code == _RETURN else each
            for each in whole_packet_program
        ),
    ]
