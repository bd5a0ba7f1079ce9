"""How armtrim's processes use the middleware.

They never use shared memory. A simulation also stays on this host, on a ROS domain of its own.
"""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator, Mapping, MutableMapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from armtrim.errors import ArmtrimError, InputError, require_extra

LAUNCH_DOMAIN = 87
_SPARE_DOMAINS = range(60, LAUNCH_DOMAIN)
_HUMBLE_RCLPY = 3
_KILTED_RCLPY = 9
_RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
_TRANSPORTS = "FASTDDS_BUILTIN_TRANSPORTS"
_OLD_PROFILE = "FASTRTPS_DEFAULT_PROFILES_FILE"  # Kilted warns of this name
_NEW_PROFILE = "FASTDDS_DEFAULT_PROFILES_FILE"
_PROFILES = (_OLD_PROFILE, _NEW_PROFILE)
_RECEIVE_BY_UDP = Path(__file__).with_name("no_shared_memory.xml")
_UDP_ON_LOCALHOST = Path(__file__).with_name("udp_on_localhost.xml")
# Each of these can lead a node to other hosts, whatever the discovery range.
_ROUTES = (
    "ROS_STATIC_PEERS",
    "ROS_DISCOVERY_SERVER",
    "ROS2_EASY_MODE",
    "FASTDDS_ENVIRONMENT_FILE",
    "CYCLONEDDS_URI",
    *_PROFILES,
)
_OBEY_THE_RANGE = ("rmw_fastrtps", "rmw_cyclonedds")


def prepare_ros() -> None:
    """Make this process ready to join ROS without being able to stall any other.

    Call it before rclpy is imported. Fast DDS reads its profile only once, so a process that may
    have used it already is left as it is.
    """
    require_extra("ros", "rclpy")
    if "rclpy" not in sys.modules and _middleware().startswith("rmw_fastrtps"):
        avoid_shared_memory(os.environ)


def keep_to_loopback(environment: MutableMapping[str, str] = os.environ) -> None:
    """Keep the processes that get this environment from reaching any other host.

    Raises:
        InputError: If the middleware that it names has no setting for that.
    """
    chosen = environment.get("RMW_IMPLEMENTATION")
    if chosen:
        require_loopback_support(chosen)
    for name in _ROUTES:
        environment.pop(name, None)
    environment[_RANGE] = "LOCALHOST"
    environment["SKIP_DEFAULT_XML_FILE"] = "1"  # a Fast DDS profile in the working directory
    # Humble ignores that range, and later releases warn of this variable.
    if _is_humble(environment):
        environment["ROS_LOCALHOST_ONLY"] = "1"


def require_loopback_support(middleware: str = "") -> None:
    """Refuse a middleware that ignores the discovery range; by default, the one that ROS loads."""
    middleware = middleware or _middleware()
    if not middleware.startswith(_OBEY_THE_RANGE):
        raise InputError(
            f"{middleware} cannot be kept on this host, where a simulation or a replay must stay "
            "to be out of reach of any real arm; run it with RMW_IMPLEMENTATION=rmw_fastrtps_cpp"
        )


def avoid_shared_memory(environment: MutableMapping[str, str]) -> None:
    """Have Fast DDS use UDP alone, unless the user has set its transports up.

    Shared memory ties processes together. One that opens a newcomer's port may sleep for a third
    of a second, and sends nothing meanwhile. One that freezes may hold a lock that its peers wait
    for.
    """
    if _has_own_transports(environment):
        return
    for name in _PROFILES:
        environment.pop(name, None)
    variable = _NEW_PROFILE if _rclpy_major() >= _KILTED_RCLPY else _OLD_PROFILE
    environment[_TRANSPORTS] = "UDPv4"
    environment[variable] = str(_RECEIVE_BY_UDP)
    # For the range LOCALHOST, ROS adds shared memory whatever the profile says. So we leave the
    # range to a profile that does the same without it.
    only_localhost = environment.get(_RANGE) == "LOCALHOST" and not _is_humble(environment)
    if only_localhost and not environment.get("ROS_STATIC_PEERS"):
        _UDP_ON_LOCALHOST.stat()  # without the file, the process would multicast
        environment[variable] = str(_UDP_ON_LOCALHOST)
        environment[_RANGE] = "SYSTEM_DEFAULT"


def _has_own_transports(environment: Mapping[str, str]) -> bool:
    """Return whether the user has configured Fast DDS, beyond the workspace's own setting."""
    profiles = {Path(environment[name]).name for name in _PROFILES if environment.get(name)}
    in_this_folder = any(Path().glob("DEFAULT_FAST*_PROFILES.xml"))
    return bool(
        profiles - {_RECEIVE_BY_UDP.name}
        or environment.get(_TRANSPORTS, "UDPv4") != "UDPv4"
        or (in_this_folder and environment.get("SKIP_DEFAULT_XML_FILE") != "1")
    )


def _middleware() -> str:
    from rclpy.utilities import get_rmw_implementation_identifier

    return get_rmw_implementation_identifier()


def _is_humble(environment: Mapping[str, str]) -> bool:
    return environment.get("ROS_DISTRO") == "humble" or _rclpy_major() == _HUMBLE_RCLPY


def _rclpy_major() -> int:
    try:
        return int(version("rclpy").partition(".")[0])
    except PackageNotFoundError:
        return 0


def simulation_environment(domain: int) -> dict[str, str]:
    """Return the whole environment for a simulation's processes."""
    environment = {**os.environ, "ROS_DOMAIN_ID": str(domain)}
    keep_to_loopback(environment)
    return environment


@contextlib.contextmanager
def spare_domain() -> Iterator[int]:
    """Yield a domain that nothing on this host uses, and reserve it against other simulations."""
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
