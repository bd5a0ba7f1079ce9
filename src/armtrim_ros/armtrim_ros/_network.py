"""How the nodes use DDS. A simulation stays on this host and on a domain of its own."""

import contextlib
import os
import socket
from collections.abc import Iterator, MutableMapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from armtrim._errors import ArmtrimError

LAUNCH_DOMAIN = 87
_SPARE_DOMAINS = range(60, LAUNCH_DOMAIN)
_HUMBLE_RCLPY, _KILTED_RCLPY = 3, 9
_PROFILES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
# Each of these can lead a node to other hosts, whatever the discovery range.
_ROUTES = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "CYCLONEDDS_URI", *_PROFILES)


def keep_to_loopback(environment: MutableMapping[str, str] = os.environ) -> None:
    for name in _ROUTES:
        environment.pop(name, None)
    environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    # Humble ignores that range, and later releases warn of this variable.
    if environment.get("ROS_DISTRO") == "humble" or _rclpy_major() == _HUMBLE_RCLPY:
        environment["ROS_LOCALHOST_ONLY"] = "1"


def avoid_shared_memory(environment: MutableMapping[str, str] = os.environ) -> None:
    """Fast DDS's shared memory ties processes together: one that freezes may hold a lock that its
    peers wait for, and after a second they tear its port down. A user's own set-up is left alone.
    """
    in_this_folder = any(Path().glob("DEFAULT_FAST*_PROFILES.xml"))
    if in_this_folder or any(map(environment.get, (*_PROFILES, "FASTDDS_BUILTIN_TRANSPORTS"))):
        return
    environment["FASTDDS_BUILTIN_TRANSPORTS"] = "UDPv4"
    # A discovery range of LOCALHOST overrides that, but not which addresses a node offers.
    variable = _PROFILES[_rclpy_major() >= _KILTED_RCLPY]  # Kilted warns of the old name
    environment[variable] = str(Path(__file__).with_name("no_shared_memory.xml"))


def _rclpy_major() -> int:
    try:
        return int(version("rclpy").partition(".")[0])
    except PackageNotFoundError:
        return 0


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
