"""Key masks: the fields of a flow key that a table ignores, so that their flows share one slot."""

type KeyMask = tuple[str, ...]

HOST_BITS = "host_bits"
"""The destination's bits below its /24 or /64 prefix."""

BY_SOURCE_AND_SERVICE = ("source_port",)
BY_HOST_PAIR = ("source_port", "destination_port")
BY_DESTINATION = ("source", "source_port", "destination_port")
BY_SOURCE_AND_SUBNET_PORT = ("source_port", HOST_BITS)
BY_SOURCE_AND_PORT = ("source_port", "destination")
BY_PROTOCOL = ("source", "destination", "source_port", "destination_port")
BY_HOST_PAIR_ANY_PROTOCOL = ("source_port", "destination_port", "protocol")
BY_SERVICE = ("source", "source_port")
BY_DESTINATION_SUBNET = ("source", "source_port", "destination_port", HOST_BITS)
