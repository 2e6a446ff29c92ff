"""IP protocol numbers, TCP flags and ICMP types."""

ICMP, TCP, UDP, ICMP6 = 1, 6, 17, 58
FIN, SYN, RST, PSH, ACK, URG, ECE, CWR = (1 << bit for bit in range(8))

ICMP_ECHO_TYPES = {ICMP: (8, 0), ICMP6: (128, 129)}
"""The types of an echo request and its reply, by protocol."""
ARP = 0x0806
"""Not an IP protocol: its EtherType stands in for one in `Endpoints`."""
