import jax
import numpy as np
import pytest

from cil_jax.backbones.convolution import convolve, convolve_on_cpu, pool, pool_on_cpu
from cil_jax.backbones.resnet import ARCHITECTURES, Architecture, ResNet

pytestmark = pytest.mark.device


@pytest.mark.parametrize(
    ("name", "stem", "parameters", "width"),
    [
        # torchvision's counts less the 1000-way head.
        ("resnet18", "imagenet", 11_689_512 - 513_000, 512),
        ("resnet50", "imagenet", 25_557_032 - 2_049_000, 2048),
        # The usual CIFAR-10 networks, with projection shortcuts, less the 10-way head.
        ("resnet18", "cifar", 11_173_962 - 5_130, 512),
        ("resnet20", "cifar", 272_474 - 650, 64),
        ("resnet32", "cifar", 466_906 - 650, 64),
        ("resnet12", "cifar", 12_424_320, 640),
    ],
)
def test_sizes_are_those_of_the_standard_networks(name, stem, parameters, width):
    network = ResNet(ARCHITECTURES[name], stem, dtype="bfloat16")
    features, variables = jax.eval_shape(network.init_with_output, jax.random.key(0), np.zeros((2, 32, 32, 3), "f"))
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == parameters
    assert features.shape == (2, width)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((features, variables))} == {"float32"}


def numpy_convolve(maps, kernel, stride):
    half = len(kernel) // 2
    padded = np.pad(maps, ((0, 0), (half, half), (half, half), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[:2], (1, 2))[:, ::stride, ::stride]
    return np.einsum("nhwcij,ijco->nhwo", windows, kernel)


@pytest.mark.parametrize("final_relu", [True, False])
def test_a_training_pass_matches_numpy(final_relu):
    network = ResNet(Architecture((1, 1), (4, 6), stem_width=4), final_relu=final_relu)
    images = np.random.default_rng(0).random((5, 8, 8, 3), np.float32)
    variables = jax.jit(network.init)(jax.random.key(0), images)

    def layer(name, maps, stride=1):
        maps = numpy_convolve(maps, np.asarray(variables["params"][name]["kernel"]), stride)
        return (maps - maps.mean((0, 1, 2))) / np.sqrt(maps.var((0, 1, 2)) + 1e-5)

    maps = layer("stem", (images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).clip(0)
    maps = (maps + layer("group0_block0_conv1", layer("group0_block0_conv0", maps).clip(0))).clip(0)
    branch = layer("group1_block0_conv1", layer("group1_block0_conv0", maps, 2).clip(0))
    maps = layer("group1_block0_shortcut", maps, 2) + branch
    features, _ = jax.jit(lambda: network.apply(variables, images, train=True, mutable="batch_stats"))()
    np.testing.assert_allclose(features, (maps.clip(0) if final_relu else maps).mean((1, 2)), atol=1e-4)


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2), (7, 2)])
@pytest.mark.parametrize("shape", [(3, 5, 8, 2), (14, 40, 39, 3)])
def test_the_cpu_gradient_is_the_one_that_jax_derives(size, stride, shape):
    rng = np.random.default_rng(0)
    maps, kernel = (rng.standard_normal(s, np.float32) for s in (shape, (size, size, shape[-1], 4)))
    cotangent = rng.standard_normal(numpy_convolve(maps, kernel, stride).shape, np.float32)

    @jax.jit
    def gradients(*arrays):
        return [jax.vjp(lambda x, w, f=f: f(x, w, stride), *arrays)[1](cotangent) for f in (convolve_on_cpu, convolve)]

    for ours, derived in zip(*gradients(maps, kernel), strict=True):
        np.testing.assert_allclose(ours, derived, atol=1e-4 * np.abs(derived).max())


@pytest.mark.parametrize("shape", [(2, 8, 6, 3), (1, 5, 7, 2), (1, 1, 1, 1)])
def test_the_cpu_pooling_has_xlas_values_and_gradients_with_ties_too(shape):
    maps = np.random.default_rng(0).integers(-3, 3, shape).astype(np.float32)
    ours, xlas = (jax.jit(jax.value_and_grad(lambda x, f=f: (f(x) ** 3).sum()))(maps) for f in (pool_on_cpu, pool))
    np.testing.assert_equal(*jax.device_get((ours, xlas)))
