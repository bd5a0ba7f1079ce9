import numpy as np

from support import armtrim


def read(path):
    return np.genfromtxt(path, delimiter=",", names=True, deletechars="")


def write(path, table, names):
    np.savetxt(path, table[names], delimiter=",", header=",".join(names), comments="")
    return path


def test_a_real_arm_is_predicted_from_its_commands_alone(data, tmp_path):
    folder = data / "servo_arms" / "so101_lerobot"
    common = ("--robot", folder / "robot.yaml", "--model", tmp_path / "model")
    armtrim("identify", *common, *sorted(folder.glob("train/*.csv")))
    errors = []
    for path in sorted(folder.glob("test/*.csv")):
        measured = read(path)
        names = [column for column in measured.dtype.names if column.endswith(".position")]
        blind = measured.copy()
        for column in names:
            blind[column] = measured[column][0]
        log = write(tmp_path / "log.csv", blind, list(blind.dtype.names))
        out = tmp_path / f"{path.stem}.csv"
        armtrim("predict", *common, "--positions", log, "--out", out)
        predicted = read(out)
        assert predicted.dtype.names == ("time", *names)
        np.testing.assert_array_equal(predicted["time"], measured["time"])
        errors += [predicted[column] - measured[column] for column in names]
    assert 1e3 * np.sqrt(np.mean(np.square(np.concatenate(errors)))) < 8.4


def test_it_says_what_a_simulation_lacks(profile, tmp_path):
    log = tmp_path / "log.csv"
    out = ("--positions", log, "--out", tmp_path / "out.csv")
    armtrim("simulate", "--robot", "so101", "--seconds", 5, "--out", log)
    assert "no fitted twin" in armtrim("predict", "--robot", "so101", *out).stdout
    table = read(log)
    write(log, table, [name for name in table.dtype.names if name.endswith(("time", "position"))])
    refusal = armtrim("predict", "--robot", "so101", *out, status=2).stderr
    assert "needs the positions that were sent" in " ".join(refusal.split())
    armtrim("simulate", "--robot", profile, "--seconds", 5, "--out", tmp_path / "torque.csv")
    out = ("--positions", tmp_path / "torque.csv", *out[2:])
    refusal = armtrim("predict", "--robot", profile, *out, status=2).stderr
    assert "this arm takes effort commands" in " ".join(refusal.split())
