"""Guides for attacks on a service: floods, slow requests, password guessing and web attacks."""

from msgspec.structs import replace

from flowwarden.triage.guides.guide import Guide, Identity

_LOAD_TEST = "Somebody runs a load test or a speed test."
_CHECK_TARGET = "Check whether the target still answers, and how busy it is."
_STOP_SOURCE = "If the source is one of your devices, stop the program. Otherwise block it in the firewall."
_CHECK_LOGINS = (
    "Look in the target's log for a successful login at this time. If there is one, change the password."
)
_HARDEN_LOGINS = (
    "Use keys or a second factor, limit login attempts, and reach the service through a VPN instead of a "
    "forwarded port."
)
_STALE_PASSWORD = "A mail client, backup job or script retries with a password that has changed."

_FLOOD = Guide(
    identity=Identity.HOST_PAIR,
    benign_causes=(
        "A program retries without a pause, because the service that it needs is down.",
        "A video or log stream continues after its receiver has stopped.",
        _LOAD_TEST,
    ),
    next_steps=(_CHECK_TARGET, _STOP_SOURCE),
)
_DISTRIBUTED_FLOOD = Guide(
    identity=Identity.DESTINATION,
    benign_causes=(
        "Many clients reconnect at once, because a busy service has stopped or restarted.",
        "Peers still call a file-sharing program that was just closed.",
    ),
    next_steps=(
        _CHECK_TARGET,
        "The source addresses may be forged, so blocking them seldom helps. Close or rate-limit the port.",
        "If the flood fills your internet connection, ask your provider to filter it.",
    ),
)
_SLOW_DOS = Guide(
    identity=Identity.CONVERSATION,
    benign_causes=(
        "A faulty program opens connections and never closes them.",
        "Clients on a very slow or broken link cannot finish their requests.",
    ),
    next_steps=(
        _CHECK_TARGET,
        "Give the server a timeout for requests, and a limit of connections for each client.",
        _STOP_SOURCE,
    ),
)
_GUESSING = Guide(
    identity=Identity.CONVERSATION,
    benign_causes=(_STALE_PASSWORD, "A script logs in many times in a row, once for each small job."),
    next_steps=(_CHECK_LOGINS, _STOP_SOURCE, _HARDEN_LOGINS),
)

SERVICE_GUIDES = {
    10: _FLOOD,
    11: _DISTRIBUTED_FLOOD,
    12: replace(_DISTRIBUTED_FLOOD, capture_filter="net {subnet}"),
    20: _SLOW_DOS,
    21: replace(_SLOW_DOS, identity=Identity.SERVER_SERVICE, next_steps=_SLOW_DOS.next_steps[:2]),
    31: Guide(
        identity=Identity.CONVERSATION,
        benign_causes=(_LOAD_TEST, "A crawler, or a script in a tight loop, sends requests without a pause."),
        next_steps=(
            "Look in the server's access log for what the source asks for.",
            _STOP_SOURCE,
            "Limit the rate of requests for each client, in the server or a proxy.",
        ),
    ),
    32: _SLOW_DOS,
    33: _GUESSING,
    34: Guide(
        identity=Identity.CONVERSATION,
        benign_causes=(
            "A link checker, a crawler or a test suite asks for many pages.",
            "You, or a vulnerability scanner that you run, tested the server.",
        ),
        next_steps=(
            "Look in the server's access log for odd paths from the source that got status 200.",
            "Update the web application and its plug-ins, and keep its admin pages off the internet.",
            _STOP_SOURCE,
        ),
    ),
    40: replace(
        _GUESSING,
        benign_causes=(_STALE_PASSWORD, "A monitoring tool opens the login dialogue to see that it works."),
        next_steps=(
            "Look in the target's log for the account. Always the same one points to a stale password.",
            "Correct the password on the source, or remove the job that uses it.",
            _HARDEN_LOGINS,
        ),
    ),
    41: Guide(
        identity=Identity.SERVER_SERVICE,
        benign_causes=(
            "A shared password has changed, or the login service is down, and every client retries.",
        ),
        next_steps=(_CHECK_LOGINS, _HARDEN_LOGINS),
    ),
    42: replace(
        _GUESSING,
        benign_causes=("A program sends many similar short commands, and gets the same error for each.",),
    ),
}
