"""The exception whose message is shown to users."""

GROUP_HINT = "use sudo, or join the group with `sudo usermod -aG flowwarden $USER` and log in again"


class FlowwardenError(Exception):
    """An error that the user can correct. Its message names the cause and the remedy."""
