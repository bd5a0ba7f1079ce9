"""An arm's nodes here, and the trainer behind a cable. Run it in a network namespace of its own:

unshare --user --map-root-user --net python two_hosts.py PROFILE MODEL
"""

import contextlib
import json
import subprocess
import sys
import time as wall
from functools import partial

import numpy as np
import pinocchio as pin
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from armtrim.registry.store import ModelStore
from armtrim_ros import topics
from armtrim_ros.cdr import seconds, stamp_at
from armtrim_ros.client import connected
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment
from armtrim_ros.processes import ProcessGroup
from graph_support import in_one_process, patient

ARM, OFFICE = "10.0.0.1", "10.0.0.2"
RATES = np.array([2.0, 3.1])
COULOMB_NM = 4.0


class Driver:
    """Another controller moves the arm, which has friction that its model lacks.

    It waits for the controller and the estimator, so that a busy computer gives them the same data.
    """

    def __init__(self, client, urdf):
        self.client, self.time, self._sent_at = client, 1000.0, 0.0
        self._heard = dict.fromkeys((topics.COMMAND, topics.ESTIMATES), self.time)
        self._model = pin.buildModelFromUrdf(urdf)
        self._states = client.node.create_publisher(JointState, "joint_states", 1000)
        for topic in self._heard:
            client.listen(topic, partial(self._hear, topic), lockstep=False)

    def run_for(self, duration_s):
        end = self.time + duration_s
        self.client.wait(lambda: self._feed() or self._heard[topics.COMMAND] > end, "the answers")

    def _hear(self, topic, message):
        self._heard[topic] = seconds(message.header.stamp)

    def _feed(self):
        answered_s, estimated_s = self._heard.values()
        caught_up = answered_s > self.time - 0.01 and estimated_s > self.time - 1.0
        if caught_up or wall.monotonic() > self._sent_at + 1.0:  # states come at best effort
            self._sent_at = wall.monotonic()
            for _ in range(4):  # as many as the controller queues
                self._step()

    def _step(self):
        self.time += 0.02
        sine, cosine = np.sin(RATES * self.time), np.cos(RATES * self.time)
        q, v, a = 0.6 * sine, 0.6 * RATES * cosine, -0.6 * RATES**2 * sine
        effort = pin.rnea(self._model, self._model.createData(), q, v, a) + COULOMB_NM * np.sign(v)
        state = JointState(name=["shoulder", "elbow"], position=q, velocity=v, effort=effort)
        state.header.stamp = stamp_at(self.time)
        self._states.publish(state)


def ip(*words, inside=None):
    enter = ["nsenter", f"--net=/proc/{inside}/ns/net"] if inside else []
    subprocess.run([*enter, "ip", *" ".join(words).split()], check=True)


@contextlib.contextmanager
def office():
    """A second namespace, joined to this one and to nothing else. Yields its holder's pid."""
    hold = ["unshare", "--net", "sh", "-c", "echo; read end"]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        ip(f"link add arm type veth peer name office netns {holder.pid}")
        for name, address, inside in (("arm", ARM, None), ("office", OFFICE, holder.pid)):
            ip(f"address add {address}/24 dev {name}", inside=inside)
            ip(f"link set {name} up", inside=inside)
            ip("link set lo up", inside=inside)
        yield holder.pid


@contextlib.contextmanager
def remote_trainer(profile, pid, environment):
    graph = processes(Settings(profile, adapt=True, train_every_s=0.0))
    (process,) = (patient(each) for each in graph if each.name == "trainer")
    command = ["nsenter", f"--net=/proc/{pid}/ns/net", sys.executable, *process.arguments]
    command += ["--ros-args", *process.ros_arguments]
    with subprocess.Popen(command, env=environment) as child:
        try:
            yield
        finally:
            child.kill()


def scenario(client, driver, folder, pid):
    def status(node, key):
        return client.status(node).get(key)

    def call(service):
        return client.call(Trigger, f"armtrim/{service}")

    def train():
        driver.run_for(1.0)
        return call("train").success

    found = {}
    client.wait(lambda: all(map(client.status, ("controller", "trainer"))), "the nodes")
    client.wait(train, "a candidate on demand")
    client.wait(lambda: status("keeper", "candidate"), "the keeper's status")
    found["waited"] = [status("keeper", "version"), folder.index().active]
    found["promoted"] = [call("promote").success, (promoted := folder.index().active) > 1]
    found["coulomb_nm"] = folder.active().physics.actuators.coefficients[:, 0].tolist()

    # The cable stays up and nothing answers, which is harder on a sender than a pulled plug.
    ip("address flush dev office", inside=pid)
    ip("neighbour flush dev arm")
    driver.run_for(6.0)
    found["cut"] = [status("controller", "message"), folder.index().active == promoted]
    found["rolled_back"] = [call("rollback").success, folder.index().active]
    found["no_further"] = call("rollback").success

    ip(f"address add {OFFICE}/24 dev office", inside=pid)
    client.wait(lambda: train() and folder.index().candidate, "a candidate, with the link back")
    found["parent"] = folder.versions.origin(folder.index().candidate).parent
    return found


def main(profile, model):
    settings = Settings(profile, model, adapt=True, trainer=False)
    here, there = (simulation_environment(0) | {"ROS_STATIC_PEERS": k} for k in (OFFICE, ARM))
    with (
        office() as pid,
        remote_trainer(profile, pid, there),
        ProcessGroup(in_one_process(processes(settings)), here) as nodes,
        connected(nodes, 0) as client,
    ):
        driver = Driver(client, profile.replace(".yaml", ".urdf"))
        print(json.dumps(scenario(client, driver, ModelStore(model), pid)))


if __name__ == "__main__":
    main(*sys.argv[1:])
