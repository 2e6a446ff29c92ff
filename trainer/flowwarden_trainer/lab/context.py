"""The input of a scenario: its random number generator, link parameters and host addresses."""

import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from multiprocessing.synchronize import Event

from flowwarden_trainer.lab.link_emulator import LinkParameters
from flowwarden_trainer.lab.scenario_random import ScenarioRandom

SOCKET_TIMEOUT_SECONDS = 60

type TrafficGenerator = Callable[[ScenarioContext], None]


@dataclass(frozen=True)
class ScenarioContext:
    rng: ScenarioRandom
    link: LinkParameters
    client_addresses: list[str]
    server_addresses: list[str]
    limit_reached: Event  # set when the recorder stops accepting new flows

    @property
    def client_address(self) -> str:
        return self.client_addresses[0]

    @property
    def server_address(self) -> str:
        return self.server_addresses[0]

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.server_address

    @property
    def address_family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if self.is_ipv6 else socket.AF_INET

    @property
    def ipv6_flag(self) -> str:
        return "-6" if self.is_ipv6 else ""

    def open_connection(self, port: int, timeout: float = SOCKET_TIMEOUT_SECONDS) -> socket.socket:
        return socket.create_connection((self.server_address, port), timeout, (self.client_address, 0))

    def generate_ticks(self, interval: float) -> Iterator[None]:
        """Yield about every `interval` seconds until `limit_reached` is set.

        The schedule is drawn once: fixed rate or fixed delay, with or without exponential jitter.
        """
        rng = self.rng.derive_generator()
        is_fixed_rate, jitter = rng.draw_bool(0.4), rng.draw_choice(0, 0, 0, 0.1, 0.5, 1)
        while not self.limit_reached.is_set():
            start_time = time.monotonic()
            yield
            delay = interval * (1 - jitter + jitter * rng.expovariate(1))
            self.limit_reached.wait(max(0, delay - is_fixed_rate * (time.monotonic() - start_time)))

    def run_workers(self, worker_count: int, generator: TrafficGenerator, max_start_delay: float = 0) -> None:
        """Run `generator` in `worker_count` threads, and raise the first exception of any.

        Each worker gets one client address, round-robin, and starts within `max_start_delay` seconds.
        """

        def run_worker(worker: ScenarioContext) -> None:
            if not self.limit_reached.wait(worker.rng.uniform(0, max_start_delay)):
                generator(worker)

        addresses = self.client_addresses
        workers = [
            replace(self, rng=self.rng.derive_generator(), client_addresses=[addresses[n % len(addresses)]])
            for n in range(worker_count)
        ]
        pool = ThreadPoolExecutor(worker_count)
        futures = [pool.submit(run_worker, worker) for worker in workers]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        pool.shutdown()
