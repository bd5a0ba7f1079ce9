"""What the arm's side accepts, and how it stays in step with the model folder."""

import contextlib
import errno
import fcntl
import io
import os
import zipfile
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from armtrim import ArmtrimError, InputError, load_robot
from armtrim.model.onnx_graph import from_policy, to_policy
from armtrim.model.servo import BIAS, Servos
from armtrim.model.version import encode, nominal_version
from armtrim.registry.bundle import Manifest, checksum, pack, unpack
from armtrim.registry.promotion import open_store
from armtrim.registry.running import RunningVersion
from armtrim.registry.store import ModelStore
from armtrim.registry.validation import VersionValidator


@pytest.fixture(scope="module")
def first(arm):
    return replace(nominal_version(arm), arm="recorded", made_by="first")


@pytest.fixture
def folder(tmp_path, first):
    (folder := ModelStore(tmp_path / "model")).add(first)
    return folder


class Keeper(RunningVersion):
    """A running version on a live arm, which takes its candidates as bundles."""

    def __init__(self, arm, folder, simulated=False):
        self.simulated = simulated
        self.validator = VersionValidator(arm, folder.active(), hardware=not simulated)
        super().__init__(open_store(arm, str(folder.path), False, False), self.validator)

    @property
    def files(self):
        return encode(self.version)

    def take(self, bundle):
        candidate = self.validator.admit_candidate(bundle, self.version, self.simulated)
        return self.offer(candidate, bundle.manifest.evidence)


@pytest.fixture
def keeper(arm, folder):
    return Keeper(arm, folder)


def bundle_for(keeper, files):
    manifest = Manifest(effective_s=0, base=checksum(keeper.files), evidence={"ratio": 0.5})
    return unpack(pack(manifest, files))


def promote_another(keeper, first):
    number = keeper.take(bundle_for(keeper, encode(replace(first, made_by="online"))))
    keeper.promote("test")
    return number


def test_a_candidate_waits_for_promotion_and_a_restart_resumes(arm, keeper, folder, first):
    files = encode(replace(first, made_by="online"))
    bundle = bundle_for(keeper, files)
    assert keeper.take(bundle) == keeper.waiting() == 2
    assert (keeper.number, folder.versions.origin(2).evidence) == (1, {"ratio": 0.5})
    keeper.promote("test")
    assert keeper.files == files == Keeper(arm, folder).files
    with pytest.raises(InputError, match="no longer in force"):
        keeper.take(bundle)
    keeper.rollback("it got worse")
    assert keeper.sync() == ""
    assert keeper.files == encode(first) == Keeper(arm, folder).files
    assert folder.index().events[-1].reason == "it got worse"
    for act in (keeper.promote, keeper.rollback):
        with pytest.raises(ArmtrimError, match=r"no candidate waits|no version was active"):
            act("test")


def test_a_full_disk_stops_a_promotion_but_not_a_rollback(keeper, folder, first, monkeypatch):
    def fsync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    promote_another(keeper, first)
    keeper.take(bundle_for(keeper, encode(first)))
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", fsync)
        with pytest.raises(ArmtrimError, match="No space"):
            keeper.promote("test")
        assert keeper.number == 2
        keeper.rollback("worse")
        assert (keeper.number, folder.index().active) == (1, 2)
        assert "a restart would undo the rollback" in keeper.sync()
    assert (keeper.sync(), folder.index().active) == ("", 1)


def test_a_rollback_does_not_wait_for_another_writer(keeper, folder, first):
    promote_another(keeper, first)
    with (folder.path / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        keeper.rollback("worse")
        assert keeper.files == encode(first)
        assert "has held it for 0.5 s; a restart would undo" in keeper.sync()
    assert (keeper.sync(), folder.index().active) == ("", 1)


def test_what_a_command_activates_runs_only_when_asked(keeper, folder, first):
    promote_another(keeper, first)
    folder.add(replace(first, made_by="identified again"))
    assert "version 3 was made active" in keeper.sync()
    with pytest.raises(ArmtrimError, match="version 3 was made active"):
        keeper.take(bundle_for(keeper, encode(first)))
    keeper.rollback("worse")
    assert (keeper.number, folder.index().active) == (1, 3)
    keeper.promote("test")
    assert (keeper.number, keeper.sync()) == (3, "")


def test_a_rollback_returns_to_what_ran_even_if_the_folder_is_gone(keeper, folder, first):
    for name in ("never ran", "identified again"):
        folder.add(replace(first, made_by=name))
    keeper.promote("test")
    keeper.take(bundle_for(keeper, encode(first)))
    keeper.promote("before the trial is over", proven=False)
    moved = folder.path.rename(folder.path.with_name("moved"))
    keeper.rollback("worse", to_proven=True)
    assert (keeper.number, keeper.files) == (1, encode(first))
    moved.rename(folder.path)
    assert (keeper.sync(), folder.index().active) == ("", 1)


def test_a_position_arms_offsets_are_bounded_too():
    version = nominal_version(servo_arm := load_robot("so101"))
    validator, terms = (
        VersionValidator(servo_arm, version, True),
        Servos.nominal(servo_arm).coefficients,
    )

    def biased(by_rad):
        physics = replace(version.physics, servos=Servos(terms + by_rad * np.eye(6)[BIAS]))
        return encode(replace(version, physics=physics))

    validator.admit(biased(0.01), "small")
    with pytest.raises(InputError, match=r"offset by 0\.2 rad"):
        validator.admit(biased(0.2), "large")


def test_hardware_never_rolls_back_to_a_simulated_arms_version(arm, folder, first):
    folder.add(replace(first, arm="simulated"))
    folder.add(first)
    with pytest.raises(InputError, match="simulated arm"):
        Keeper(arm, folder).rollback("test")
    assert folder.index().active == 3


def test_a_simulation_marks_what_it_stores(arm, folder, first):
    keeper = Keeper(arm, folder, simulated=True)
    assert folder.versions.read(promote_another(keeper, first)).arm == "simulated"


def with_graph(first, change):
    change(model := onnx.load_from_string(first.policy.content))
    return encode(first) | {"policy.onnx": model.SerializeToString()}


def with_actor(first, **changes):
    actor = replace(from_policy(first.policy), **changes)
    return encode(replace(first, policy=to_policy(actor, first.joints)))


def heavier(first, factor):
    return encode(
        replace(first, physics=replace(first.physics, inertias=factor * first.physics.inertias))
    )


def coupled(first):
    actuators = replace(first.physics.actuators, coupling=np.array([[0, 0], [1.0, 0]]))
    return encode(replace(first, physics=replace(first.physics, actuators=actuators)))


UNFIT = {
    "other coupling": coupled,
    "simulated arm": lambda v: encode(replace(v, arm="simulated")),
    "another arm": lambda v: encode(replace(v, spacing_m=2 * v.spacing_m)),
    "shoulder's torque by": lambda v: heavier(v, 1000.0),
    "wider bound": lambda v: with_actor(v, bound=np.array([150.0, 150.0])),
    "another graph": lambda v: with_graph(v, lambda m: m.graph.node.add(op_type="Loop")),
    "has another": lambda v: with_graph(v, lambda m: m.graph.initializer[0].dims.append(10**9)),
    "another graph than": lambda v: with_graph(
        v, lambda m: setattr(m.graph.initializer[0], "data_location", 1)
    ),
    "is damaged": lambda v: with_graph(v, lambda m: setattr(m, "doc_string", "changed")),
}


@pytest.mark.parametrize("cause", UNFIT)
def test_an_unfit_candidate_changes_nothing(keeper, folder, first, cause):
    with pytest.raises(InputError, match=cause):
        keeper.take(bundle_for(keeper, UNFIT[cause](first)))
    assert (keeper.waiting(), folder.versions.numbers()) == (None, [1])


def test_a_bundle_that_is_too_large_or_repacked_is_refused(first):
    with pytest.raises(InputError, match="larger than the limit of 4 MB"):
        unpack(bytes(5 << 20))
    note = Manifest(effective_s=0, checksum=checksum(encode(first))).model_dump_json()
    for method, files, cause in (
        (zipfile.ZIP_DEFLATED, encode(first), "compressed"),
        (zipfile.ZIP_STORED, {"../model.json": b""}, "other files"),
        (zipfile.ZIP_STORED, encode(replace(first, made_by="edited")), "checksum"),
    ):
        with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
            for name, data in {"note.json": note, **files}.items():
                archive.writestr(name, data)
        with pytest.raises(InputError, match=cause):
            unpack(content.getvalue())


@given(st.integers(0, 10**4), st.binary(max_size=4))
def test_a_mutated_bundle_is_refused_or_unchanged(place, noise):
    files = {"version.json": b"record", "policy.onnx": b"policy"}
    content = pack(Manifest(effective_s=1), files)
    place %= len(content)
    with contextlib.suppress(InputError):
        assert unpack(content[:place] + noise + content[place + 2 :]).files == files
