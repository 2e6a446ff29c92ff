# A server on a switch's mirror port. If that carries public ranges of yours, set home_networks.
# `flowwarden settings` prints every key; `systemctl reload flowwarden` applies a change.
capture:
  interfaces: [eth0]
  buffer_megabytes: 128
limits:
  flows: 1048576
alerts:
  log_megabytes: 1000
health:
  stats_minutes: 1
detection:
  allowlist:
    # - sources: [192.168.1.20]
    #   families: [scan]
