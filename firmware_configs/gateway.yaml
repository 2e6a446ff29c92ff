# An x86 gateway. Watch its LAN side, where hosts have their own addresses.
# `flowwarden settings` prints every key; `systemctl reload flowwarden` applies a change.
capture:
  interfaces: [eth0]
  buffer_megabytes: 32
limits:
  flows: 262144
alerts:
  log_megabytes: 200
health:
  stats_minutes: 5
detection:
  allowlist:
    # - sources: [192.168.1.20]
    #   families: [scan]
