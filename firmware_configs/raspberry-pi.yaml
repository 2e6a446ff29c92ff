# A Raspberry Pi 3, 4 or 5 with a 64-bit system, on a home or small office network.
# `flowwarden settings` prints every key; `systemctl reload flowwarden` applies a change.
capture:
  interfaces: [eth0]
  buffer_megabytes: 8
limits:
  flows: 65536
alerts:
  log_megabytes: 50
health:
  stats_minutes: 10
detection:
  allowlist:
    # - sources: [192.168.1.20]
    #   families: [scan]
