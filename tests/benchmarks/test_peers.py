"""The PyTorch peers compute what we do, or timing them would say nothing."""

import jax
import numpy as np
import pytest

from benchmarks import workload
from cecplus_jax import krrm
from cecplus_jax.episodes import Episode
from cecplus_jax.pirl import PirlLoss
from cil_jax.core.options import Reader
from cil_jax.networks.encoder import Encoder
from cil_jax.parts.losses import Columns
from cil_jax.parts.memory import herd
from tests import tiny
from uahr_jax import hda
from uahr_jax.uahr import total_loss

torch = pytest.importorskip("torch", reason="the peers need the extra `bench`")
losses, networks = (pytest.importorskip(f"benchmarks.peers.{name}") for name in ("losses", "networks"))


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("task", ["pretrain_32", "pretrain_224", "uahr_step"])
def test_the_networks_have_the_same_parameters(task):
    config = workload.WORKLOADS["cpu"].config(task)
    ours = jax.eval_shape(Encoder.from_options(Reader(config)).init, jax.random.key(0))["params"]
    theirs = networks.ResNet(config.model).parameters()
    assert sorted(leaf.size for leaf in jax.tree.leaves(ours)) == sorted(tensor.numel() for tensor in theirs)


def test_the_pirl_loss_is_ours():
    module, features, prototypes, classes = networks.Krrm(8), noise(2, 4, 5, 8), noise(6, 8), np.array([5, 0, 3, 1])
    params = krrm.init(jax.random.key(0), 8, "layernorm")
    params |= {name: getattr(module, name).detach().numpy() for name in ("query", "key", "value", "output")}
    hyper = {
        "scale": 16.0,
        "top_k": 3,
        "rotation": True,
        "local_weight": 1,
        "global_weight": 1,
        "knowledge": prototypes,
    }
    episode = Episode(classes, features[:, :, :2], features[:, :, 2:])
    ours, _ = PirlLoss(top_k=3)(params, episode, prototypes, prototypes)
    theirs = losses.pirl_loss(module, *map(torch.tensor, (features, classes, prototypes)), hyper | {"shots": 2})
    assert theirs.item() == pytest.approx(float(ours), rel=1e-4)


def test_the_uahr_loss_and_herding_are_ours():
    arrival, labels = np.array([0, 0, 1, 1, 2, 2, 2, -1]), np.arange(40) % 7
    members, earlier = labels == np.arange(4, 7)[:, None], arrival == np.arange(2)[:, None]
    logits, features, taught = noise(40, 8), noise(40, 6), np.asarray(jax.nn.sigmoid(noise(41, 8)[1:] + 0.2))
    parents = jax.jit(hda.released_parents)(taught, features, members, earlier)
    aligned = hda.align(taught, members, parents, earlier.any(0), 0.1, "released")
    assert (parents >= 0).any()
    np.testing.assert_allclose(
        losses.aligned(*map(torch.tensor, (taught, features, members, earlier)), 0.1), aligned, 1e-5
    )

    outputs = tiny.outputs(logits, labels, Columns(arrival, 2), features, teacher_targets=aligned, temperature=2.5)
    ours, _ = total_loss(outputs, sigma=1.0)
    targets = np.where(earlier.any(0), aligned, np.eye(8, dtype=np.float32)[labels])
    theirs = losses.uahr_loss(*map(torch.tensor, (logits / 2.5, features, targets, members, arrival >= 0)), 1.0)
    assert theirs.item() == pytest.approx(float(ours), rel=1e-4)
    picked = losses.herd(torch.tensor(features), torch.tensor(members), 3)
    np.testing.assert_array_equal(picked, herd(features, labels, np.arange(4, 7), 3))
