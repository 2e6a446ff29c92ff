# Every key of format 1, each with a value other than its default.
state_dir: /srv/flowwarden/state
capture:
  interfaces: [eth1, wlan0]
  promiscuous: false
  filter: not tcp port 873
  buffer_megabytes: 16
  snap_length: 512
detection:
  home_networks: [192.168.10.0/24, "fd00:10::/64"]
  allowlist:
    - hosts: [192.168.10.5]
    - sources: [192.168.10.16/28]
      targets: [192.168.10.1, "fd00:10::1"]
      ports: [22, 443]
      families: [scan, brute-force]
  digest_hours: 12
  first_signature_id: 2500000
alerts:
  log: /srv/flowwarden/log/alerts.json
  log_megabytes: 20
  journal: true
health:
  stats_minutes: 5
  silence_minutes: 60
  prometheus_file: /srv/flowwarden/metrics/flowwarden.prom
limits:
  flows: 16384
