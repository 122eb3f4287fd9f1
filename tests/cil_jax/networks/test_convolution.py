import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cil_jax.devices import cpu, mesh
from cil_jax.networks.convolution import pool, pool_on_cpu
from cil_jax.networks.layers import CONVOLUTIONS

pytestmark = pytest.mark.device


def plain(maps, kernel, stride):
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        maps, kernel, (stride, stride), padding, None, None, layout, precision="highest"
    )


def value_and_gradients(convolve, stride):
    def compute(maps, kernel, cotangent):
        value, pull_back = jax.vjp(lambda *operands: convolve(*operands, stride), maps, kernel)
        return value, *pull_back(cotangent)

    return compute


def assert_matches_plain(forms, shape, size, filters, stride):
    rng, kernel_shape = np.random.default_rng(0), (size, size, shape[-1], filters)
    output_shape = (shape[0], -(-shape[1] // stride), -(-shape[2] // stride), filters)
    # Numbers that bfloat16 holds exactly, so that every form gets the same.
    operands = [rng.integers(-64, 64, one).astype("f") / 32 for one in (shape, kernel_shape, output_shape)]
    expected = jax.jit(value_and_gradients(plain, stride))(*operands)
    for library, dtype in forms:
        ours = mesh.jit(value_and_gradients(CONVOLUTIONS[library], stride), convolutional=True)
        for found, right in zip(ours(*(one.astype(dtype) for one in operands)), expected, strict=True):
            rounding = 1e-5 if dtype == jnp.float32 else 2**-7
            assert found.dtype == dtype
            np.testing.assert_allclose(np.float32(found), right, atol=rounding * np.abs(right).max())


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [1, 3, 7])
@pytest.mark.parametrize("shape", [(3, 5, 8, 2), (14, 40, 39, 3), (32, 7, 7, 32)])
@pytest.mark.slow
def test_every_form_has_the_plain_convolutions_value_and_gradients(shape, size, stride):
    forms = [(library, dtype) for library in CONVOLUTIONS for dtype in (jnp.float32, jnp.bfloat16)]
    assert_matches_plain(forms, shape, size, 16, stride)


@given(st.tuples(*[st.integers(1, 9)] * 4), st.sampled_from([1, 3, 5, 7]), st.integers(1, 5), st.sampled_from([1, 2]))
def test_so_have_maps_of_any_small_shape(shape, size, filters, stride):
    assert_matches_plain([("onednn", jnp.float32), ("onednn", jnp.bfloat16)], shape, size, filters, stride)


@pytest.mark.parametrize("stride", [1, 2])
def test_onednn_takes_the_convolution_and_both_gradients(stride):
    if not (mesh.on_cpu() and cpu.has_onednn()):
        pytest.skip("this XLA has no oneDNN")
    dtype = jnp.bfloat16 if cpu.has_bfloat16() else jnp.float32
    operands = [jnp.ones(one, dtype) for one in ((8, 8, 8, 16), (3, 3, 16, 16), (8, 8 // stride, 8 // stride, 16))]
    compute = mesh.jit(value_and_gradients(CONVOLUTIONS["onednn"], stride), convolutional=True)
    assert compute.lower(*operands).compile().as_text().count('custom_call_target="__onednn$convolution"') == 3


@pytest.mark.parametrize("shape", [(2, 8, 6, 3), (1, 5, 7, 2), (1, 1, 1, 1)])
def test_the_cpu_pooling_has_xlas_values_and_gradients_with_ties_too(shape):
    maps = np.random.default_rng(0).integers(-3, 3, shape).astype(np.float32)
    ours, xlas = (jax.jit(jax.value_and_grad(lambda x, f=f: (f(x) ** 3).sum()))(maps) for f in (pool_on_cpu, pool))
    np.testing.assert_equal(*jax.device_get((ours, xlas)))
