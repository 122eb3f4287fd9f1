import re

import jax
import numpy as np
import pytest

import cil_jax
from cil_jax.devices import mesh
from cil_jax.engine import driver, programs
from cil_jax.networks import pretrained
from cil_jax.networks.resnet import ARCHITECTURES, ResNet
from tests import tiny


def exactness(module):
    """Of each product and convolution in a lowered program, whether it asks for every bit."""
    assert "stablehlo.dot_general" in module or "stablehlo.convolution" in module
    return {"HIGHEST" in line for line in re.findall(r"stablehlo\.(?:dot_general|convolution).*", module)}


@pytest.mark.parametrize(("precision", "exact"), [("float32", True), ("bfloat16", False)])
def test_on_an_accelerator_a_run_in_float32_multiplies_in_float32(precision, exact, tmp_path, monkeypatch):
    def lowered(jobs, keys, *_):
        raise InterruptedError(programs.traced(jobs[0], keys[0])["step"].lower().as_text())

    monkeypatch.setattr(mesh, "on_cpu", lambda: False)
    monkeypatch.setattr(driver, "epochs", lowered)
    with pytest.raises(InterruptedError) as stopped:
        cil_jax.run(tiny.config("cecplus/demo", model__precision=precision, reuse=False), tmp_path / "run")
    assert all(exactness(str(stopped.value))) == exact


def test_so_does_an_encoder_outside_any_run(encoder, monkeypatch):
    monkeypatch.setattr(mesh, "on_cpu", lambda: False)
    images = np.zeros((1, 16, 16, 3), np.float32)
    for network in (ResNet(ARCHITECTURES["resnet8"]), pretrained.load(str(encoder), 16).network):
        variables = jax.eval_shape(network.init, jax.random.key(0), images)
        assert exactness(jax.jit(network.apply).lower(variables, images).as_text()) == {True}
