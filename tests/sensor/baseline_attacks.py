"""Days of generated device traffic, and the attacks that only a device's history reveals."""

from ipaddress import ip_address
from itertools import count
from random import Random

import msgspec

from flowwarden.pipeline.replay import replay_captures
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.schema.families import Severity
from flowwarden.settings.schema import Settings
from packets import ACK, PSH, SYN, build_connection, build_handshake, build_pcap, build_tcp, sort_by_time
from protocol_packets import build_dns_lookup, parse_mac, set_macs
from sensor_runner import load_default_bundle, write_temporary_capture

MINUTE, HOUR, DAY = 60, 3600, 86400
GATEWAY_MAC = parse_mac("00:11:22:00:00:01")
CLOUD, CLOUD_NAME = ("198.51.100.10", 443), "api.maker.com"
STATUS_REPORT = (517, -1400, -900, 93, 620, -310)
BEACON_REQUEST = (140, -24)


class Host:
    """Builds the packets of one device. Each method returns a list of (seconds, frame)."""

    def __init__(self, address, seed=0):
        self.address, self.random = address, Random(seed)
        self.mac = parse_mac("00:11:33:00:00:00") + int(ip_address(address)) % 2**24
        self.resolver = f"{address.rpartition('.')[0]}.1"
        self._ports = count()

    def build_lookup(self, time, name, address):
        return self._set_macs(build_dns_lookup(time, self.address, self.resolver, name, [address]))

    def build_request(self, time, server, messages=STATUS_REPORT, name=None, pause=0.01):
        lookup = self.build_lookup(time - 0.05, name, server[0]) if name else []
        return lookup + self._set_macs(build_connection(time, self._take_endpoint(), server, messages, pause))

    def build_polling(self, start, end, interval, server, messages=STATUS_REPORT, name=None, jitter=0):
        """The name is looked up once an hour."""
        packets, time, lookup_time = [], start, start
        while time < end:
            is_lookup_due = time >= lookup_time
            lookup_time = time + HOUR if is_lookup_due else lookup_time
            packets += self.build_request(time, server, messages, name if is_lookup_due else None)
            time += interval * self.random.uniform(1 - jitter, 1 + jitter)
        return packets

    def build_retries(self, start, end, interval, server):
        times = range(int(start), int(end), interval)
        return self._set_macs([(time, build_tcp(self._take_endpoint(), server, SYN)) for time in times])

    def build_session(self, start, end, interval, server, messages=(31, -31), greeting=()):
        """One connection, with `greeting` at first, and `messages` at each interval."""
        client = self._take_endpoint()
        packets = build_handshake(start, client, server)
        for time in range(int(start) + 1, int(end), interval):
            sizes, greeting = (*greeting, *messages), ()
            for index, size in enumerate(sizes):
                endpoints = (client, server) if size > 0 else (server, client)
                packets.append((time + index / 50, build_tcp(*endpoints, PSH | ACK, abs(size))))
        return self._set_macs(packets)

    def build_upload(self, time, server, megabytes, name=None):
        """Segments are as large as receive offload makes them, and their payload is not captured."""
        messages = [517, -3000, *[62_500] * int(16 * megabytes), -200]
        return self.build_request(time, server, messages, name)

    def build_browsing(self, start, end):
        """About one visit every 3 minutes, to sites whose popularity follows a power law."""
        packets, time = [], start
        while (time := time + self.random.expovariate(1 / 180)) < end:
            site = int(self.random.paretovariate(0.25)) % 60_000
            server = (f"100.{128 + site // 250 % 100}.{site % 250}.{site // 25_000 + 1}", 443)
            for index in range(self.random.randint(1, 4)):
                sizes = [self.random.randint(300, 1400), -self.random.randint(200, 1400)]
                name = None if index else f"www.site{site}.com"
                packets += self.build_request(
                    time + index * 20, server, sizes * self.random.randint(1, 4), name
                )
        return packets

    def _take_endpoint(self):
        return self.address, 32768 + next(self._ports) % 28_000

    def _set_macs(self, packets):
        own_address = ip_address(self.address).packed
        macs = {True: (self.mac, GATEWAY_MAC), False: (GATEWAY_MAC, self.mac)}
        return [(time, set_macs(frame, *macs[frame[26:30] == own_address])) for time, frame in packets]


class Home:
    """A sensor that reads one capture after another, and can be restarted from what a store would keep."""

    def __init__(self, bundle=None, **settings):
        self.alerts, self.sensor = [], None
        self._start_sensor(bundle, settings)

    def _start_sensor(self, bundle, settings):
        config = SensorConfig(bundle or load_default_bundle(), msgspec.convert(settings, Settings))
        self.sensor = Sensor(config, tracks_incidents=True)

    def analyze(self, packets):
        with write_temporary_capture(build_pcap(sort_by_time(packets), snap=200)) as path:
            self.alerts += replay_captures([path], self.sensor)
        return self

    def restart(self, bundle=None, **settings):
        site, incidents = self.sensor.site, self.sensor.take_changed_incidents()
        self._start_sensor(bundle, settings)
        self.sensor.site.inventory.restore_devices(site.inventory.list_devices())
        self.sensor.site.domains.restore_state(site.domains.export_state())
        self.sensor.site.baselines.restore_profiles(site.baselines.take_changed_profiles(10_000))
        self.sensor.resume_incidents(incidents)
        return self

    @property
    def incidents(self):
        """The last alert of each incident, but for notices of new devices."""
        last_alerts = {alert.incident_id: alert for alert in self.alerts}.values()
        return [alert for alert in last_alerts if alert.severity != Severity.INFO]

    @property
    def outcomes(self):
        return [(each.details.metadata.family[0], each.destination, each.severity) for each in self.incidents]


def build_routine(device, start, end):
    return device.build_polling(start + 1, end, 5 * MINUTE, CLOUD, name=CLOUD_NAME)


def build_compromised_camera():
    camera = Host("10.80.0.20")
    packets = camera.build_polling(1, 7.5 * HOUR, 10 * MINUTE, ("198.51.100.80", 443))
    return packets + camera.build_polling(
        7 * HOUR, 7.5 * HOUR, MINUTE, ("203.0.113.80", 8080), BEACON_REQUEST
    )


ATTACKS = {"compromised camera": build_compromised_camera}
