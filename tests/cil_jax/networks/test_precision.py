import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cil_jax
from cil_jax.core.options import Reader
from cil_jax.devices import cpu, mesh
from cil_jax.networks import quantisation
from cil_jax.networks.encoder import Encoder
from tests import photos, tiny, weights


@given(st.integers(0, 10_000), st.floats(-3, 3), st.sampled_from([1e-6, 1, 1e4]))
def test_an_int8_product_is_within_the_bound_of_its_roundings(seed, offset, scale):
    rng = np.random.default_rng(seed)
    inputs = np.float32(scale * (rng.standard_normal((6, 20)) + offset) * rng.uniform(0, 3, (6, 1)))
    matrix = np.float32(rng.standard_normal((20, 5)) * rng.uniform(0, 3, 5))
    inputs[0], matrix[:, 0] = 0, 0
    low, high = inputs.min(1, keepdims=True), inputs.max(1, keepdims=True)
    found = jax.jit(quantisation.product)(inputs, quantisation.quantised(matrix), low, high)

    input_error, weight_error = (high.clip(0) - low.clip(max=0)) / 252 / 2, np.abs(matrix).max(0) / 127 / 2
    bound = input_error * (np.abs(matrix) + weight_error).sum(0) + np.abs(inputs).sum(1, keepdims=True) * weight_error
    assert (np.abs(found - inputs @ matrix) <= bound + 1e-12).all()


def frozen(encoder, precision):
    config = cil_jax.load_config("cecplus/folders", photos.overrides(encoder) | {"model.precision": precision})
    return Encoder.from_options(Reader(config))


@pytest.mark.device
@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_rounded_features_stay_near_and_do_not_depend_on_the_other_pictures(encoder, precision, tmp_path, monkeypatch):
    pixels = weights.images()
    exact, rounded = (frozen(encoder, kind).embedder({})(pixels) for kind in ("float32", precision))
    error = np.linalg.norm(rounded - exact, axis=1)
    assert 0 < error.max() < 0.1 * np.linalg.norm(exact[0] - exact[1])
    monkeypatch.setenv("CIL_CACHE", str(tmp_path))
    np.testing.assert_array_equal(frozen(encoder, precision).embedder({})(pixels[1:2])[0], rounded[1])


@pytest.mark.parametrize(
    ("bfloat16", "onednn", "resnet", "transformer"),
    [(False, True, "float32", "float32"), (True, False, "float32", "bfloat16"), (True, True, "bfloat16", "bfloat16")],
)
def test_auto_takes_what_the_cpu_and_xla_are_fast_at(bfloat16, onednn, resnet, transformer, encoder, monkeypatch):
    monkeypatch.setattr(mesh, "on_cpu", lambda: True)
    monkeypatch.setattr(cpu, "has_bfloat16", lambda: bfloat16)
    monkeypatch.setattr(cpu, "has_onednn", lambda: onednn)
    assert Encoder.from_options(Reader(tiny.config("uahr/demo"))).network.dtype.name == resnet
    assert frozen(encoder, "auto").network.dtype.name == transformer


def test_a_limit_on_xlas_instructions_rules_out_bfloat16(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX2")
    assert not cpu.has_bfloat16.__wrapped__()


def test_int8_is_refused_for_a_network_that_trains(capsys, tmp_path):
    argv = tiny.arguments("uahr/demo", tmp_path, model__precision="int8")
    assert "int8 needs a frozen transformer" in tiny.refusal(capsys, argv)
