"""Plain words for every model input, by the name in `reasons[].feature`.

A text must hold for any alert, because one input can support many kinds of attack.
"""

from collections.abc import Iterator
from typing import NamedTuple


class InputText(NamedTuple):
    label: str
    """What the value measures."""
    if_higher: str
    """What a value above the usual one says. For a flag, what it says when set."""
    if_lower: str
    is_flag: bool = False


type _Entries = Iterator[tuple[str, InputText]]


def _define_amount(label: str, subject: str, higher: str = "more", lower: str = "less") -> InputText:
    """`subject` has `{}` for the comparative."""
    return InputText(label, f"{subject.format(higher)} than usual", f"{subject.format(lower)} than usual")


def _define_flag(label: str, if_set: str, if_clear: str) -> InputText:
    return InputText(label, if_set, if_clear, is_flag=True)


def _define_spread(label: str, items: str) -> InputText:
    return InputText(label, f"{items} vary more than usual", f"{items} are more uniform than usual")


def _define_sizes(prefix: str, packets: str) -> _Entries:
    for suffix, adjective in (("Max", "largest"), ("Min", "smallest"), ("Mean", "average")):
        label = f"{adjective} of {packets}"
        yield f"{prefix} {suffix}", _define_amount(label, f"The {label} is {{}}", "larger", "smaller")
    yield f"{prefix} Std", _define_spread(f"variation in size of {packets}", f"The sizes of {packets}")


def _define_times(prefix: str, noun: str, plural: str) -> _Entries:
    for suffix, adjective in (("Max", "longest"), ("Min", "shortest"), ("Mean", "average")):
        label = f"{adjective} {noun}"
        yield f"{prefix} {suffix}", _define_amount(label, f"The {label} is {{}}", "longer", "shorter")
    yield f"{prefix} Std", _define_spread(f"variation in the {plural}", f"The {plural}")


def _define_flow_direction(prefix: str, role: str) -> _Entries:
    packet_count = _define_amount(
        f"packets from the {role}", f"The {role} sent {{}} packets", "more", "fewer"
    )
    payload = _define_amount(f"data from the {role}", f"The {role} sent {{}} data")
    sizes = dict(_define_sizes(f"{prefix} Pkt Len", f"the {role}'s packets"))
    yield from sizes.items()
    yield from _define_times(
        f"{prefix} IAT", f"pause between the {role}'s packets", f"pauses between the {role}'s packets"
    )
    yield from {
        f"Tot {prefix} Pkts": packet_count,
        f"Subflow {prefix} Pkts": packet_count,
        f"TotLen {prefix} Pkts": payload,
        f"Subflow {prefix} Byts": payload,
        f"{prefix} Seg Size Avg": sizes[f"{prefix} Pkt Len Mean"],
        f"{prefix} IAT Tot": _define_amount(
            f"time for which the {role} kept sending", f"The {role} sent for a {{}} time", "longer", "shorter"
        ),
        f"{prefix} Header Len": _define_amount(
            f"packet headers from the {role}", f"The {role} sent {{}} header data"
        ),
        f"{prefix} Pkts/s": _define_amount(
            f"the {role}'s packet rate", f"The {role} sends {{}}", "faster", "more slowly"
        ),
        f"Init {prefix} Win Byts": _define_amount(
            f"receive buffer that the {role} announced", f"The {role} accepts {{}} data at once"
        ),
    }.items()


def _define_conversation_role(role: str, other_role: str, repetition_example: str) -> _Entries:
    yield from {
        f"{role}_bytes": _define_amount(
            f"data from the {role} in a connection", f"The {role} sends {{}} data in each connection"
        ),
        **{
            f"{role}_{position}": _define_amount(
                f"size of the {role}'s {position} message",
                f"The {role}'s {position} message is {{}}",
                "longer",
                "shorter",
            )
            for position in ("first", "last")
        },
        f"{role}_spread": _define_spread(
            f"variation in the {role}'s message sizes", f"The sizes of the {role}'s messages"
        ),
        f"{role}_echoes": InputText(
            f"{role} messages as long as a previous one",
            f"The {role} keeps sending messages of one size, as {repetition_example}",
            f"The {role} repeats itself less than usual",
        ),
        f"{role}_change": InputText(
            f"change in the {role}'s data between connections",
            f"The amount that the {role} sends changes from one connection to the next",
            f"The {role} sends nearly the same amount every time, as in a scripted exchange",
        ),
        f"{role}_wait": InputText(
            f"longest time that the {role} took to respond",
            f"The {role} is slow to answer the {other_role}"
            + (", as after a wrong password or under load" if role == "server" else ""),
            f"The {role} answers the {other_role} faster than usual",
        ),
    }.items()


def _define_device_direction(verb: str, base_verb: str) -> _Entries:
    subject = f"The device {verb} {{}}"
    yield from {
        f"{verb}_packets": _define_amount(f"packets {verb} in 30 s", f"{subject} packets", "more", "fewer"),
        f"{verb}_bytes": _define_amount(f"data {verb} in 30 s", f"{subject} data"),
        f"{verb}_size_mean": _define_amount(
            f"average packet {verb}", f"{subject} packets", "larger", "smaller"
        ),
        f"{verb}_size_std": _define_spread(
            f"variation in the sizes {verb}", f"The packet sizes that the device {base_verb}s"
        ),
    }.items()


_STARTS_WITH_DATA = _define_flag(
    "first packet carries data (PSH)",
    "The flow starts with data, so it continues an earlier connection",
    "The flow does not start with data",
)
_STARTS_URGENT = _define_flag(
    "first packet is marked urgent (URG)",
    "The flow starts with a flag that ordinary programs hardly use",
    "The flow does not start with the urgent flag",
)
_OTHER_PROTOCOL = "The protocol is not the usual one"
_CONSTANT = _define_amount("a column that the meter leaves at zero", "This value is {}", "higher", "lower")

# CICFlowMeter writes most TCP flags in another flag's column; see flows/cic_features.py.
_FLOW_TEXTS = {
    "Src Port": _define_amount("the client's port", "The client's port number is {}", "higher", "lower"),
    "Dst Port": _define_amount("the server's port", "The server's port number is {}", "higher", "lower"),
    "Protocol": InputText("IP protocol (6 is TCP, 17 is UDP)", _OTHER_PROTOCOL, _OTHER_PROTOCOL),
    "Flow Duration": _define_amount("duration of the flow", "The exchange is {}", "longer", "shorter"),
    "Flow Byts/s": _define_amount("data rate", "Data moves {}", "faster", "more slowly"),
    "Flow Pkts/s": _define_amount("packet rate", "Packets arrive {}", "faster", "more slowly"),
    **dict(_define_flow_direction("Fwd", "client")),
    **dict(_define_flow_direction("Bwd", "server")),
    **dict(_define_sizes("Pkt Len", "all packets")),
    **dict(_define_times("Flow IAT", "pause between packets", "pauses between packets")),
    **dict(_define_times("Active", "burst of activity", "lengths of the bursts of activity")),
    **dict(_define_times("Idle", "silence between bursts", "silences between bursts")),
    "Pkt Len Var": _define_spread("variance of the packet sizes", "The packet sizes"),
    "Pkt Size Avg": _define_amount("average packet size", "The packets are {}", "larger", "smaller"),
    "Down/Up Ratio": _define_amount(
        "replies for each packet of the client", "The server sends {} replies", "more", "fewer"
    ),
    "Fwd Act Data Pkts": _define_amount(
        "client packets that carry data", "The client sent {} packets with data", "more", "fewer"
    ),
    "Fwd Seg Size Min": _define_amount(
        "the client's smallest header", "The client's packet headers are {}", "longer", "shorter"
    ),
    "Fwd PSH Flags": _STARTS_WITH_DATA,
    "SYN Flag Cnt": _STARTS_WITH_DATA,
    "Fwd URG Flags": _STARTS_URGENT,
    "CWE Flag Count": _STARTS_URGENT,
    "PSH Flag Cnt": _define_flag(
        "first packet opens a connection (SYN)",
        "The flow opens a new connection",
        "The flow does not open a new TCP connection",
    ),
    "ACK Flag Cnt": _define_flag(
        "first packet is an acknowledgement (ACK)",
        "The flow starts in the middle of a connection, or pretends to",
        "The flow does not start in the middle of a connection",
    ),
    "FIN Flag Cnt": _define_flag(
        "first packet resets a connection (RST)",
        "The flow starts by aborting a connection",
        "The flow does not start by aborting a connection",
    ),
    "URG Flag Cnt": _define_flag(
        "first packet closes a connection (FIN)",
        "The flow starts by closing a connection",
        "The flow does not start by closing a connection",
    ),
    **{
        column: _define_flag(
            f"first packet has the congestion flag {flag}",
            "The client offers congestion signalling, which depends on its operating system",
            "The client does not offer congestion signalling",
        )
        for column, flag in (("RST Flag Cnt", "ECE"), ("ECE Flag Cnt", "CWR"))
    },
    **dict.fromkeys(("Bwd PSH Flags", "Bwd URG Flags"), _CONSTANT),
    **{
        f"{prefix} {name} Avg": _CONSTANT
        for prefix in ("Fwd", "Bwd")
        for name in ("Byts/b", "Pkts/b", "Blk Rate")
    },
}

_CONVERSATION_TEXTS = {
    "gap": InputText(
        "time between connections",
        "The client waits longer than usual before it connects again",
        "The client connects again sooner than usual, as a script does",
    ),
    "duration": _define_amount("length of a connection", "The connections are {}", "longer", "shorter"),
    "at_once": _define_amount(
        "connections open at once", "The client keeps {} connections open at once", "more", "fewer"
    ),
    "request_rate": _define_amount(
        "requests a second", "The client sends requests {}", "faster", "more slowly"
    ),
    "connections": _define_amount(
        "recent connections to this service", "The client connects {}", "more often", "less often"
    ),
    "turns": _define_amount(
        "messages in a connection", "The two sides exchange {} messages", "more", "fewer"
    ),
    "server_spoke_first": _define_flag(
        "the server sends first",
        "The server opens with a greeting, as services with a login do",
        "The client sends the first message, as on the web",
    ),
    "closed_by_server": _define_flag(
        "the server closes the connection",
        "The server ends the connections, as it does after a refusal",
        "The server does not end the connections itself",
    ),
    "left_open": _define_flag(
        "the connection is left open",
        "Neither side closes the connections, which ties up the server",
        "The connections are closed, and not reused",
    ),
    "drip_time": InputText(
        "time taken to send one request",
        "The client sends a request in small pieces, which keeps the server waiting",
        "The client sends each request at once",
    ),
    "shut_windows": InputText(
        "times that the client refused more data",
        "The client stops reading the answer, which keeps the server waiting",
        "The client reads the answers without delay",
    ),
    **dict(_define_conversation_role("client", "server", "a program does when it retries")),
    **dict(
        _define_conversation_role("server", "client", "it does when it rejects one attempt after another")
    ),
}

_BASELINE_TEXTS = {
    "open_time": _define_amount(
        "length of the connection, up to 30 s", "The device's connection is {}", "longer", "shorter"
    ),
    "messages": _define_amount("messages in 30 s", "The device exchanged {} messages", "more", "fewer"),
    **dict(_define_device_direction("sent", "send")),
    **dict(_define_device_direction("received", "receive")),
}

INPUT_TEXTS = _FLOW_TEXTS | _CONVERSATION_TEXTS | _BASELINE_TEXTS
