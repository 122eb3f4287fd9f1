from functools import partial

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from cil_jax.devices import mesh
from cil_jax.networks.layers import CONVOLUTIONS
from cil_jax.networks.resnet import ARCHITECTURES, Architecture, ResNet

pytestmark = pytest.mark.device

OUR_JIT = partial(mesh.jit, convolutional=True)
# A CPU without bfloat16 would otherwise leave out the roundings, and compute the plain form in float32.
ROUNDING_JIT = partial(jax.jit, compiler_options={"xla_allow_excess_precision": False})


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


def trained_a_little(network, images):
    """Variables with no scale at 1, and no bias or mean at 0."""
    rng = np.random.default_rng(1)
    variables = jax.jit(network.init)(jax.random.key(0), images)
    return jax.tree.map(
        lambda leaf: leaf + rng.uniform(-0.3, 0.3, leaf.shape).astype("f") * (leaf.ndim == 1), variables
    )


@pytest.mark.parametrize("library", CONVOLUTIONS)
@pytest.mark.parametrize(("train", "final_relu"), [(True, True), (True, False), (False, True)])
def test_a_pass_matches_numpy(train, final_relu, library):
    network = ResNet(Architecture((1, 1), (4, 6), stem_width=4), final_relu=final_relu, library=library)
    images = np.random.default_rng(0).random((5, 8, 8, 3), np.float32)
    variables, expected = jax.device_get(trained_a_little(network, images)), {}

    def layer(name, maps, stride=1):
        params, stored = variables["params"][name], variables["batch_stats"][name]["norm"]
        maps = numpy_convolve(maps, params["kernel"], stride)
        used = {"mean": maps.mean((0, 1, 2)), "var": maps.var((0, 1, 2))} if train else stored
        expected[name] = {"norm": {key: 0.9 * stored[key] + 0.1 * used[key] for key in used}}
        return (maps - used["mean"]) / np.sqrt(used["var"] + 1e-5) * params["norm"]["scale"] + params["norm"]["bias"]

    maps = layer("stem", (images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).clip(0)
    maps = (maps + layer("group0_block0_conv1", layer("group0_block0_conv0", maps).clip(0))).clip(0)
    branch = layer("group1_block0_conv1", layer("group1_block0_conv0", maps, 2).clip(0))
    maps = layer("group1_block0_shortcut", maps, 2) + branch
    apply = mesh.jit(lambda *inputs: network.apply(*inputs, train=train, mutable="batch_stats"), convolutional=True)
    features, updated = apply(variables, images)
    np.testing.assert_allclose(features, (maps.clip(0) if final_relu else maps).mean((1, 2)), atol=1e-4)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-4), updated["batch_stats"], expected)


def gradients(network, variables, batches, jit=OUR_JIT):
    def loss(params, images):
        features, _ = network.apply(variables | {"params": params}, images, train=True, mutable="batch_stats")
        return (features * np.random.default_rng(0).standard_normal(features.shape)).sum()

    gradient = jit(lambda *inputs: ravel_pytree(jax.grad(loss)(*inputs))[0])
    return np.stack([gradient(variables["params"], images) for images in batches])


@pytest.mark.parametrize(
    "network",
    [
        ResNet(Architecture((2, 1), (4, 6), stem_width=4), final_relu=False),
        ResNet(Architecture((1, 1), (8, 16), (1, 3, 1), stem_width=4, squeeze=4), "imagenet"),
        ResNet(Architecture((1, 1), (4, 6), (3, 3, 3), stem_width=0, pooled=True)),
        ResNet(Architecture((1, 1), (4, 6), stem_width=4), stored_statistics=True),
    ],
    ids=["basic", "bottleneck", "leaky", "settled"],
)
@pytest.mark.slow
def test_a_networks_gradient_is_the_one_that_jax_derives(network):
    batches = np.random.default_rng(0).random((9, 6, 19, 19, 3), np.float32)
    variables = trained_a_little(network, batches[0])
    derived = gradients(network, variables, batches)
    for library in ("eigen", "onednn"):
        ours = gradients(network.clone(library=library), variables, batches[:1])
        np.testing.assert_allclose(ours, derived[:1], atol=1e-4 * np.abs(derived[0]).max())

    # Rounding flips ReLUs, which in any form moves one batch's gradient by chance. So many batches are compared.
    def typical_error(library, jit):
        rounded = gradients(network.clone(library=library, dtype="bfloat16"), variables, batches, jit)
        return np.median(np.linalg.norm(rounded - derived, axis=1))

    assert typical_error("onednn", OUR_JIT) < 2 * typical_error("xla", ROUNDING_JIT)
