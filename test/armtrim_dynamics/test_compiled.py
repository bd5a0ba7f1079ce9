import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from armtrim import InputError, load_robot
from armtrim.files import cache_folder
from armtrim_dynamics import Dynamics
from armtrim_dynamics.compiled import algorithms, backend, machine
from armtrim_dynamics.compiled.emit import Layout
from armtrim_dynamics.compiled.graph import Graph, adjoint, needed_for, sin_cos
from armtrim_dynamics.tree import Tree
from trees import random_state, random_urdf


@pytest.fixture(scope="module")
def twins(arm):
    return Dynamics(arm), Dynamics(arm, backend="torch")


@given(batch=st.integers(0, 40), stride=st.integers(1, 3), single=st.booleans())
def test_any_batch_and_memory_layout_gives_the_twins_result(twins, batch, stride, single):
    dtype, tolerance = (torch.float32, 1e-4) if single else (torch.float64, 1e-12)
    q, v, a = (x.to(dtype)[::stride] for x in random_state(twins[0], batch))
    state = (q, v.T.contiguous().T, a[:1].expand_as(a))
    fast, plain = (dynamics.inverse(*state) for dynamics in twins)
    torch.testing.assert_close(fast, plain, rtol=tolerance, atol=tolerance)


def test_the_default_is_compiled_in_both_directions(arm, monkeypatch):
    run_kernel = backend.Kernel.__call__
    shapes = []

    def recording_call(kernel, tensors):
        outputs = run_kernel(kernel, tensors)
        shapes.append([output.shape for output in outputs])
        return outputs

    monkeypatch.setattr(backend.Kernel, "__call__", recording_call)
    dynamics = Dynamics(arm)
    q, v, a = random_state(dynamics)
    torque = dynamics.inverse(q.requires_grad_(), v, a)
    assert shapes == [[torque.shape]]
    torque.sum().backward()
    assert shapes == [[torque.shape], [q.shape]]  # Only the gradient that is needed is computed.


@pytest.mark.parametrize(("dtype", "reach"), [(torch.float64, 1e4), (torch.float32, 1e3)])
def test_sine_and_cosine_are_right_to_rounding(dtype, reach):
    angles = torch.cat([torch.linspace(-x, x, 20001, dtype=dtype) for x in (7, reach)])[:, None]
    waves = np.array(sin_cos(Graph().input(0, (1,))[0]))
    with machine.COMPILE_LOCK:
        (found,) = backend.Kernel([Layout(1)], [waves], dtype)([angles])
    exact = torch.cat([angles.double().sin(), angles.double().cos()], 1)
    assert (found - exact).abs().max() < 20 * torch.finfo(dtype).eps


def test_threads_share_out_every_row(twins, monkeypatch):
    state = random_state(twins[0], 1001)
    alone = twins[0].inverse(*state)
    monkeypatch.setattr(backend, "OPERATIONS_PER_THREAD", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert twins[0].inverse(*state).equal(alone)


def test_threads_record_one_adjoint_at_a_time(arm, monkeypatch):
    dynamics, recording, overlaps = Dynamics(arm), [], []

    def slow_adjoint(*arguments):
        recording.append(None)
        time.sleep(0.05)
        overlaps.append(len(recording) > 1)
        recording.pop()
        return adjoint(*arguments)

    def differentiate(index):
        state = random_state(dynamics)
        state[index].requires_grad_()
        dynamics.inverse(*state).sum().backward()

    monkeypatch.setattr(backend, "adjoint", slow_adjoint)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(differentiate, [0, 1, 2, 0]))
    assert overlaps == [False] * 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_another_thread_compiles_can_compile(arm, monkeypatch):
    started, object_code = threading.Event(), machine.object_code

    def slow_object_code(*arguments):
        started.set()
        time.sleep(0.2)
        return object_code(*arguments)

    def work():
        Dynamics(arm).gravity(torch.zeros(1, 2))

    monkeypatch.setattr(machine, "object_code", slow_object_code)
    (thread := threading.Thread(target=work)).start()
    assert started.wait(600)
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    child.join(600)
    status = child.exitcode
    child.kill()
    thread.join()
    assert status == 0


@pytest.mark.parametrize("change", [torch.Tensor.float, lambda x: x[:2]])
def test_a_saved_tensor_that_changed_is_refused_not_read(twins, change):
    q, v, a = random_state(twins[0])
    torque = twins[0].inverse(q.requires_grad_(), v, a)
    v.data = change(v.data)
    with pytest.raises(InputError, match="must stay the same until the backward pass"):
        torque.sum().backward()


def test_a_tracer_records_the_work_and_not_an_empty_tensor(twins):
    q, other, _ = random_state(twins[0])
    traced = make_fx(lambda q: twins[0].gravity(q))(q)
    torch.testing.assert_close(traced(other), twins[0].gravity(other))


@pytest.mark.parametrize("algorithm", [algorithms.inverse, algorithms.forward])
def test_the_adjoint_grows_linearly_with_the_joints(tmp_path, algorithm):
    def operations(count):
        tree = Tree.of(load_robot(random_urdf(tmp_path / "tree.urdf", 0, count)), floating=True)
        graph, widths = Graph(), (tree.nq, tree.nv, tree.nv, tree.nv)
        *state, weights = (graph.input(slot, (width,)) for slot, width in enumerate(widths))
        gradients = adjoint(algorithm(tree, *state, None, None), weights, state)
        return len(needed_for(np.concatenate(gradients)))

    assert operations(48) < 5 * operations(12)


def test_the_cache_is_used_mended_and_optional(arm, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    expected = Dynamics(arm).inverse(*(state := random_state(Dynamics(arm))))
    (path,) = cache_folder().iterdir()
    content, first = path.read_bytes(), path.stat()
    assert Dynamics(arm).inverse(*state).equal(expected)
    assert path.stat().st_ino == first.st_ino
    path.write_bytes(content[: len(content) // 2])
    assert Dynamics(arm).inverse(*state).equal(expected)
    assert path.read_bytes() == content
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # a file: nothing can be written below it
    assert Dynamics(arm).inverse(*state).equal(expected)
