"""A sensor with the daemon's persistence, in this process and on a simulated clock."""

from flowwarden.capture.capture_set import CaptureSet
from flowwarden.common.time_units import SECOND_US
from flowwarden.persistence.live import LivePersistence
from flowwarden.pipeline.sensor import Sensor, SensorConfig
from flowwarden.settings.schema import Settings
from packets import START_SECONDS, build_connection, build_rejected
from protocol_packets import build_arp_request, set_macs
from sensor_runner import load_default_bundle, write_temporary_capture

GATEWAY_MAC, GATEWAY_ADDRESS, SERVER_ADDRESS = "00:11:22:00:00:01", "192.168.1.1", "198.51.100.7"


def get_mac(host_number):
    return f"00:11:22:00:01:{host_number:02x}"


def get_address(host_number):
    return f"192.168.1.{host_number}"


def build_activity(time, host_number):
    """The host asks for its gateway, and connects to a server outside."""
    mac, address = get_mac(host_number), get_address(host_number)
    connection = build_connection(time, (address, 1024 + int(time) % 60000), (SERVER_ADDRESS, 443))
    return [(time, build_arp_request(mac, address, GATEWAY_ADDRESS)), *route_packets(connection, host_number)]


def build_scan(time, host_number, ports=range(1, 61)):
    client = get_address(host_number), 50000
    packets = [packet for port in ports for packet in build_rejected(time, client, (SERVER_ADDRESS, port))]
    return route_packets(packets, host_number)


def route_packets(packets, host_number):
    macs = get_mac(host_number), GATEWAY_MAC
    return [
        (time, set_macs(frame, *(macs if frame[26:30] == bytes([192, 168, 1, host_number]) else macs[::-1])))
        for time, frame in packets
    ]


class StoredSensor:
    def __init__(self, state_dir, seconds=0):
        self.seconds, self.failures, self.alerts = seconds, [], []
        self.sensor = Sensor(SensorConfig(load_default_bundle(), Settings()), tracks_incidents=True)
        self.store = LivePersistence(state_dir, self.sensor, self.wall_time_us, lambda: self.wall_time_us)

    @property
    def wall_time_us(self):
        return (START_SECONDS + self.seconds) * SECOND_US

    def add_packets(self, packets):
        with write_temporary_capture(packets) as path:
            for batch in CaptureSet([path], self.sensor.decoder):
                self._add_alerts(self.sensor.process_packets(batch))

    def add_hosts(self, *host_numbers):
        self.add_packets(
            [packet for number in host_numbers for packet in build_activity(self.seconds, number)]
        )

    def run_ticks(self, count=1, seconds=1, *, wait=True):
        for _ in range(count):
            self.seconds += seconds
            self._add_alerts(self.sensor.advance_time(self.wall_time_us))
            self.store.synchronize_store(self.wall_time_us, self.failures)
            if wait:
                self.store.wait_for_writer()

    def list_devices(self):
        return self.sensor.site.inventory.list_devices()

    def stop(self):
        self._add_alerts(self.sensor.flush_alerts())
        self.store.close(self.wall_time_us, self.failures)

    def _add_alerts(self, alerts):
        if alerts:
            self.alerts += alerts
            self.store.notify_alerts()
