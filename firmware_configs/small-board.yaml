# A board with 512 MB and an SD card, watching itself or a few devices.
# `flowwarden settings` prints every key; `systemctl reload flowwarden` applies a change.
capture:
  interfaces: [eth0]
  buffer_megabytes: 4
limits:
  flows: 16384
alerts:
  log_megabytes: 10
health:
  stats_minutes: 30
detection:
  allowlist:
    # - sources: [192.168.1.20]
    #   families: [scan]
