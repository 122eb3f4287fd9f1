import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.stats import multivariate_normal

from uahr_jax.unmix.discriminant import Moments
from uahr_jax.unmix.mixtures import find_parents, mixing_weights

seeds = st.integers(0, 2**31)
THRESHOLDS = {"explained": 0.95, "weight": 0.4, "containment": 0.8}


def moments_of(classes, features, labels):
    return Moments.empty(classes, features.shape[1]).added(jnp.asarray(features), labels)


@given(seeds)
def test_mixing_weights_are_scipys_non_negative_least_squares(seed):
    random = np.random.default_rng(seed)
    means = random.normal(size=(8, 30)) + random.normal(size=(8, 3)) @ random.normal(size=(3, 30))
    later = np.tri(8, k=-1, dtype=bool)
    weights = mixing_weights(jnp.asarray(means @ means.T), later)
    for column in range(7):
        assert weights[column + 1 :, column] == pytest.approx(nnls(means[column + 1 :].T, means[column])[0], abs=2e-3)
    assert not weights[~later].any()


@given(seeds)
def test_moments_do_not_depend_on_how_the_images_are_divided(seed):
    random = np.random.default_rng(seed)
    features, labels = random.normal(3, 1, (40, 5)), random.integers(-1, 4, 40)
    moments = moments_of(6, features[:20], labels[:20]).added(jnp.asarray(features[20:]), labels[20:])
    groups = [features[labels == label] for label in np.unique(labels[labels >= 0])]
    scatter = sum(len(group) * np.cov(group.T, bias=True) for group in groups if len(group) > 1)
    assert np.asarray(moments.scatter) == pytest.approx(scatter, abs=1e-3)


def test_the_head_gives_the_log_likelihoods_of_gaussians_with_one_covariance():
    random = np.random.default_rng(0)
    labels, mixing = np.arange(3000) % 3, np.eye(4) + 0.3 * random.normal(size=(4, 4))
    features = random.normal(size=(3, 4))[labels] + random.normal(size=(3000, 4)) @ mixing
    head = moments_of(3, features, labels).discriminant().head
    means = np.array([features[labels == label].mean(0) for label in range(3)])
    covariance = np.cov((features - means[labels]).T)
    expected = np.array([multivariate_normal(mean, covariance).logpdf(features[:9]) for mean in means]).T
    logits = np.asarray(features[:9] @ head["kernel"] + head["bias"])
    assert logits - logits[:, :1] == pytest.approx(expected - expected[:, :1], rel=0.01, abs=0.01)


def parents_found(seed, kinds):
    """Two mixtures of four kinds each, six kinds with no parent, and then `kinds`."""
    random = np.random.default_rng(seed)
    centres = 0.4 * random.normal(size=(14, 100))
    sources = [np.arange(400) % 4, 4 + np.arange(400) % 4, *(np.full(400, kind) for kind in (*range(8, 14), *kinds))]
    features = centres[np.concatenate(sources)] + random.normal(size=(400 * len(sources), 100))
    _, gram, noise = moments_of(16, features, np.arange(len(sources)).repeat(400)).discriminant()
    arrival = np.array([0] * 8 + [1] * len(kinds) + [-1] * (8 - len(kinds)))
    return find_parents(gram, noise, arrival, **THRESHOLDS)[: len(sources)].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_every_part_of_a_mixture_finds_it(seed):
    assert parents_found(seed, range(8)) == [-1] * 8 + [0] * 4 + [1] * 4


def test_a_mixture_that_is_explained_takes_no_look_alike_and_one_that_is_not_takes_what_it_contains():
    dog, breeds, wolf, boy, girl = 0, [2, 3], 4, 1, 5
    means = np.zeros((6, 5))
    means[breeds] = [[3, 1, 0, 0, 0], [3, -1, 0, 0, 0]]
    means[dog], means[wolf] = means[breeds].mean(0), [3, 0, 1, 0, 0]
    means[boy], means[girl] = [0, 0, 0, 2, 1], [0, 0, 0, 2, -1]

    def parents(*arrival):
        return find_parents(jnp.asarray(means @ means.T), jnp.zeros(6), jnp.array(arrival), **THRESHOLDS).tolist()

    assert parents(0, 0, 1, 1, 1, 1) == [-1, -1, dog, dog, -1, -1]
    assert parents(0, 0, 1, -1, -1, 1) == [-1, -1, dog, -1, -1, -1]
