"""Every detector that the sensor runs."""

from flowwarden.detectors.background_scan import BackgroundScanDetector
from flowwarden.detectors.baseline.detector import BaselineDetector
from flowwarden.detectors.classifier.detector import ClassifierDetector
from flowwarden.detectors.core.base import Detector
from flowwarden.detectors.covert.dns_tunnel import DnsTunnelDetector
from flowwarden.detectors.covert.generated_domains import GeneratedDomainDetector
from flowwarden.detectors.covert.icmp_tunnel import IcmpTunnelDetector
from flowwarden.detectors.covert.peer_search import PeerSearchDetector
from flowwarden.detectors.flood import FloodDetector
from flowwarden.detectors.host_sweep import HostSweepDetector
from flowwarden.detectors.inventory.new_device import NewDeviceDetector
from flowwarden.detectors.lan.address_denial import AddressDenialDetector
from flowwarden.detectors.lan.dhcp_starvation import DhcpStarvationDetector
from flowwarden.detectors.lan.neighbor_spoofing import NeighborSpoofingDetector
from flowwarden.detectors.lan.neighbor_sweep import NeighborSweepDetector
from flowwarden.detectors.lan.rogue_dhcp import RogueDhcpDetector
from flowwarden.detectors.lan.rogue_dhcp6 import RogueDhcp6Detector
from flowwarden.detectors.lan.rogue_router import RogueRouterDetector
from flowwarden.detectors.port_scan import PortScanDetector
from flowwarden.detectors.protocol_scan import ProtocolScanDetector
from flowwarden.detectors.session_guessing import SessionGuessingDetector
from flowwarden.detectors.slow_dos import SlowDosDetector

DETECTORS: tuple[type[Detector], ...] = (
    PortScanDetector,  # first, because it sets `Probe.is_port_scan` for the others
    HostSweepDetector,
    ProtocolScanDetector,
    BackgroundScanDetector,
    FloodDetector,
    SlowDosDetector,
    SessionGuessingDetector,
    ClassifierDetector,
    NeighborSpoofingDetector,
    AddressDenialDetector,
    RogueDhcpDetector,
    RogueDhcp6Detector,
    RogueRouterDetector,
    DhcpStarvationDetector,
    NeighborSweepDetector,
    DnsTunnelDetector,
    IcmpTunnelDetector,
    GeneratedDomainDetector,
    PeerSearchDetector,
    BaselineDetector,
    NewDeviceDetector,
)
