"""The routers or DHCP servers of a site: which are trusted, and when another one is reported."""

from collections.abc import Callable
from ipaddress import ip_address
from operator import attrgetter

import msgspec
from msgspec import Struct

from flowwarden.common.addresses import IPAddress, format_mac
from flowwarden.common.time_units import HOUR_US, MINUTE_US, SECOND_US

LEARNING_PERIOD_US = HOUR_US
"""Twice the longest interval between router advertisements."""
REPLACEMENT_DELAY_US = 24 * HOUR_US
_INITIAL_REPORT_PERIOD_US = 10 * MINUTE_US
_BURST_GAP_US = 2 * SECOND_US
_MAX_TRUSTED = _MAX_UNTRUSTED = 128
_MAX_OFFERS = 8

type Offer = dict[str, str]
"""What hosts are told to use, such as `{"the router": "192.168.1.1"}`."""
STATIC_ROUTES = "static routes"


class Authority(Struct, kw_only=True, eq=False):
    vlan_id: int
    mac: int
    """0 for a DHCP server that is known only from the requests that name it."""
    address: str
    offers: list[Offer] = []
    leased_address: str | None = None
    is_trusted: bool = False
    is_reported: bool = False
    is_restored: bool = False
    first_seen_us: int = 0
    last_seen_us: int = 0
    first_report_us: int = 0
    last_report_us: int = 0
    group_key: str = ""

    @property
    def latest_offer(self) -> Offer:
        return self.offers[-1]

    def is_established(self, now_us: int) -> bool:
        return self.is_restored or now_us - self.first_seen_us >= LEARNING_PERIOD_US

    def makes_offer(self, offer: Offer) -> bool:
        """A server may leave out a router or DNS server that the client did not ask for."""
        return any(
            offer.items() <= known.items() and (STATIC_ROUTES in offer) == (STATIC_ROUTES in known)
            for known in self.offers
        )

    def get_address(self) -> IPAddress:
        return ip_address(self.address)

    def format_name(self) -> str:
        return f"{format_mac(self.mac)} ({self.address})" if self.mac else self.address


class _StoredState(Struct):
    is_learning: bool
    authorities: list[tuple[int, int, str, list[Offer], str | None, bool]]


class AuthorityTable:
    """`store_state` receives the argument for `restore_state`, whenever that changes."""

    def __init__(self, store_state: Callable[[bytes], None]) -> None:
        self._store_state = store_state
        self._authorities: list[Authority] = []
        self._start_us = 0
        self._latest_reported: Authority | None = None
        self.is_learning = True
        self.eviction_count = 0

    def restore_state(self, state: bytes) -> None:
        stored = msgspec.msgpack.decode(state, type=_StoredState)
        self.is_learning = stored.is_learning
        trusted_vlans = {vlan_id for vlan_id, *_, is_trusted in stored.authorities if is_trusted}
        self._authorities = [
            Authority(
                vlan_id=vlan_id,
                mac=mac,
                address=address,
                offers=offers,
                leased_address=leased_address,
                is_trusted=is_trusted,
                is_reported=not is_trusted,
                is_restored=True,
            )
            for vlan_id, mac, address, offers, leased_address, is_trusted in stored.authorities
            if vlan_id in trusted_vlans  # elsewhere it replaces nothing, so it is reported again
        ]

    def advance_time(self, now_us: int) -> None:
        self._start_us = self._start_us or now_us
        if self.is_learning and now_us - self._start_us >= LEARNING_PERIOD_US:
            self.is_learning = False
            self._save_state()

    def find_by_mac(self, vlan_id: int, mac: int) -> Authority | None:
        return next((x for x in self._authorities if x.mac == mac and x.vlan_id == vlan_id), None)

    def list_by_address(self, vlan_id: int, address: str) -> list[Authority]:
        return [each for each in self._authorities if each.address == address and each.vlan_id == vlan_id]

    def list_trusted(self, vlan_id: int) -> list[Authority]:
        return [each for each in self._authorities if each.is_trusted and each.vlan_id == vlan_id]

    def record_offer(self, vlan_id: int, mac: int, address: str, offer: Offer, now_us: int) -> Authority:
        authority = self.find_by_mac(vlan_id, mac) if mac else None
        authority = authority or next((x for x in self.list_by_address(vlan_id, address) if not x.mac), None)
        if not authority:
            self._evict_authority(is_trusted=False, capacity=_MAX_UNTRUSTED)
            authority = Authority(vlan_id=vlan_id, mac=mac, address=address)
            self._authorities.append(authority)
        elif not authority.is_trusted and authority.last_seen_us:
            is_returning = now_us - authority.last_seen_us > REPLACEMENT_DELAY_US
            if is_returning and not self.list_trusted(vlan_id):  # it replaces nothing, so it is new again
                authority.is_reported, authority.first_seen_us = False, now_us
        authority.mac, authority.address, authority.last_seen_us = mac, address, now_us
        authority.first_seen_us = authority.first_seen_us or now_us
        is_new_offer = offer not in authority.offers
        authority.offers = [*(each for each in authority.offers if each != offer), offer][-_MAX_OFFERS:]
        if is_new_offer and authority.is_trusted:
            self._save_state()
        if not authority.is_trusted:
            peer_times = [peer.last_seen_us for peer in self.list_trusted(vlan_id)]
            if now_us - max([authority.first_seen_us, *peer_times]) >= REPLACEMENT_DELAY_US:
                self.trust_authority(authority)
        return authority

    def trust_authority(self, authority: Authority) -> None:
        self._evict_authority(is_trusted=True, capacity=_MAX_TRUSTED)
        authority.is_trusted, authority.is_reported = True, False
        self._save_state()

    def admit_report(self, authority: Authority, now_us: int) -> bool:
        """Distrust `authority`, and return whether to report its latest offer.

        After the first minutes, it is reported only if a trusted one still makes offers.
        """
        if not authority.is_reported:
            authority.is_trusted, authority.is_reported, authority.first_report_us = False, True, now_us
            latest, self._latest_reported = self._latest_reported, authority
            self._save_state()
            if latest and now_us - latest.first_report_us < _BURST_GAP_US:  # a flood with forged MACs
                authority.group_key, authority.last_report_us = latest.group_key, now_us
                return True
        elif now_us - authority.first_report_us > _INITIAL_REPORT_PERIOD_US and not any(
            peer.last_seen_us > authority.last_report_us for peer in self.list_trusted(authority.vlan_id)
        ):
            return False
        authority.group_key = format_mac(authority.mac) if authority.mac else authority.address
        authority.last_report_us = now_us
        return True

    def _evict_authority(self, is_trusted: bool, capacity: int) -> None:
        """Among trusted ones, evict the newest, so that forged VLAN tags cannot push out the real ones."""
        candidates = [each for each in self._authorities if each.is_trusted == is_trusted]
        if len(candidates) >= capacity:
            evicted = candidates[-1] if is_trusted else min(candidates, key=attrgetter("last_seen_us"))
            self._authorities.remove(evicted)
            self.eviction_count += 1

    def _save_state(self) -> None:
        rows = [
            (each.vlan_id, each.mac, each.address, each.offers, each.leased_address, each.is_trusted)
            for each in self._authorities
            if each.is_trusted or each.is_reported
        ]
        self._store_state(msgspec.msgpack.encode(_StoredState(self.is_learning, rows)))


def describe_offer(offer: Offer) -> str:
    parts = [f"{name} {value}".strip() for name, value in offer.items()]
    return " and ".join([", ".join(parts[:-1]), parts[-1]] if len(parts) > 1 else parts)
