"""Keeps a simulation on this host and on a DDS domain of its own, away from any real arm."""

import contextlib
import os
import socket
from collections.abc import Iterator

from armtrim._errors import ArmtrimError

LAUNCH_DOMAIN = 87
_SPARE_DOMAINS = range(60, LAUNCH_DOMAIN)
# Each of these can lead a node to other hosts, whatever the discovery range.
_ROUTES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "CYCLONEDDS_URI",
)


def loopback_environment() -> dict[str, str]:
    """What to change in the environment."""
    changes = {name: "" for name in _ROUTES if name in os.environ}
    if os.environ.get("ROS_DISTRO") == "humble":
        changes["ROS_LOCALHOST_ONLY"] = "1"
    return {**changes, "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}


def simulation_environment(domain: int) -> dict[str, str]:
    return {**loopback_environment(), "ROS_DOMAIN_ID": str(domain)}


@contextlib.contextmanager
def spare_domain() -> Iterator[int]:
    """A domain that nothing on this host uses, reserved against other simulations."""
    for domain in _SPARE_DOMAINS:
        with socket.socket(socket.AF_UNIX) as reservation:
            try:
                reservation.bind(f"\0armtrim-domain-{domain}")
                with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                    probe.bind(("127.0.0.1", 7410 + 250 * domain))  # a first participant's port
            except OSError:
                continue
            if str(domain) != os.environ.get("ROS_DOMAIN_ID"):
                yield domain
                return
    raise ArmtrimError(f"ROS domains {_SPARE_DOMAINS[0]} to {_SPARE_DOMAINS[-1]} are all in use")
