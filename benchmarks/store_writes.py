"""Print the bytes that the daemon's store writes in a day, on a simulated clock.

Each device connects to one of its servers every 10 minutes. The files are synced every 30 simulated seconds,
as the kernel would, and the result is the process's `write_bytes`. DIRECTORY must not be on a tmpfs.
"""

import argparse
import os
import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from packets import build_connection
from protocol_packets import build_dns_lookup
from stored_sensor import GATEWAY_ADDRESS, StoredSensor, get_address, route_packets

TICK_SECONDS, ACTIVITY_SECONDS, DAY_SECONDS = 30, 600, 86400
SERVERS_PER_DEVICE = 10


def build_activity(time, host_number, generator):
    server_number, client = generator.randrange(SERVERS_PER_DEVICE), get_address(host_number)
    server = f"198.18.{host_number}.{server_number + 1}"
    name = f"api.maker{host_number}-{server_number}.example"
    messages = generator.randrange(100, 300), -generator.randrange(200, 1400)
    packets = build_dns_lookup(time, client, GATEWAY_ADDRESS, name, [server])
    packets += build_connection(
        time + 0.1, (client, generator.randrange(1024, 65536)), (server, 443), messages
    )
    return route_packets(packets, host_number)


def sync_files(directory):
    for path in directory.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())


def read_written_bytes():
    return int(Path("/proc/self/io").read_text().partition("write_bytes:")[2].split()[0])


def run_day(daemon, store_directory, device_count, generator):
    """Return the bytes written. Those of the temporary captures are left out."""
    written_bytes = 0
    for _ in range(DAY_SECONDS // TICK_SECONDS):
        phase = daemon.seconds % ACTIVITY_SECONDS // TICK_SECONDS
        hosts = range(2 + phase, 2 + device_count, ACTIVITY_SECONDS // TICK_SECONDS)
        if packets := [each for host in hosts for each in build_activity(daemon.seconds, host, generator)]:
            daemon.add_packets(packets)
        written_bytes -= read_written_bytes()
        daemon.run_ticks(seconds=TICK_SECONDS)
        sync_files(store_directory)
        written_bytes += read_written_bytes()
    return written_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--devices", type=int, default=50, choices=range(1, 251), metavar="COUNT")
    parser.add_argument("--days", type=int, default=3)
    args = parser.parse_args()
    with TemporaryDirectory(dir=args.directory) as name:
        daemon, generator = StoredSensor(Path(name)), random.Random(1)
        for day in range(1, args.days + 1):
            written_bytes = run_day(daemon, Path(name, "store"), args.devices, generator)
            print(
                f"day {day}: {written_bytes / 1e6:.1f} MB written, {len(daemon.alerts)} alerts so far",
                flush=True,
            )
        daemon.stop()
        print(f"size: {Path(name, 'store/flowwarden.db').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
