"""Keeps a simulation on this host and on a DDS domain of its own, away from any real arm."""

import contextlib
import os
import socket
from collections.abc import Iterator, MutableMapping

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


def keep_to_loopback(environment: MutableMapping[str, str] = os.environ) -> None:
    for name in _ROUTES:
        environment.pop(name, None)
    environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if environment.get("ROS_DISTRO") == "humble":
        environment["ROS_LOCALHOST_ONLY"] = "1"


def simulation_environment(domain: int) -> dict[str, str]:
    """The whole environment for a simulation's processes."""
    environment = {**os.environ, "ROS_DOMAIN_ID": str(domain)}
    keep_to_loopback(environment)
    return environment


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
