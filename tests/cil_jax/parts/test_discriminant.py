import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.covariance import oas

from cil_jax.parts import discriminant, fit_discriminant
from cil_jax.parts.forest import Forest
from tests.tiny import unit


def drawn(counts, seed, noise=1.0, width=24):
    """Classes that share a few directions of large variance."""
    world, own = np.random.default_rng(0), np.random.default_rng(seed)
    centres, nuisance = world.normal(size=(len(counts), width)) + 1, world.normal(size=(3, width))
    labels = np.repeat(np.arange(len(counts)), counts)
    offsets = own.normal(size=(len(labels), width)) + own.normal(size=(len(labels), 3)) @ nuisance
    return (centres[labels] + noise * offsets).astype(np.float32), labels


def predicted(fitted, features):
    return fitted.answer(features)[0].argmax(1)


def test_the_distances_are_those_of_a_plain_transcription():
    (features, labels), (tests, _) = drawn([30, 50, 1, 20], 1), drawn([3] * 4, 2)
    units = unit(features.astype(float))
    means = np.stack([units[labels == label].mean(0) for label in range(4)])
    covariance = np.cov((units - means[labels]).T)
    share = discriminant.shrinkage(np.linalg.eigvalsh(covariance), 101 - 4)
    assert share == pytest.approx(oas(units - means[labels])[1], rel=0.1)

    precision = np.linalg.inv((1 - share) * covariance + share * np.trace(covariance) / 24 * np.eye(24))
    left, right = (vectors - (1 - share) * means.mean(0) for vectors in (unit(tests), means))
    lengths = [np.sqrt(np.diag(vectors @ precision @ vectors.T)) for vectors in (left, right)]
    expected = (1 - left @ precision @ right.T / np.outer(*lengths)) / np.sqrt(1 + 1 / np.bincount(labels))
    np.testing.assert_allclose(fit_discriminant(features, labels).space.distances(tests), expected, atol=1e-4)


@given(st.integers(1, 9), st.integers(1, 99))
def test_with_one_image_of_each_class_it_is_plain_prototypes(classes, seed):
    (features, labels), (tests, _) = drawn([1] * classes, seed), drawn([5] * classes, 100)
    assert (predicted(fit_discriminant(features, labels), tests) == (unit(tests) @ unit(features).T).argmax(1)).all()


@given(st.lists(st.integers(1, 6), min_size=1, max_size=5), st.sampled_from([0.0, 1e-4, 1.0]), st.booleans())
def test_any_rows_give_one_label_and_probabilities(counts, noise, all_alike):
    features, labels = drawn(counts, 1, noise)
    fitted = fit_discriminant(features[:1].repeat(len(labels), 0) if all_alike else features, labels)
    chosen, scores, novelty = fitted.answer(np.concatenate([features, np.zeros_like(features[:1])]))
    assert (chosen.sum(1) == 1).all() and ((novelty >= 0) & (novelty <= 1)).all()
    np.testing.assert_allclose(scores.sum(1), 1, atol=1e-5)


def test_jax_gives_numpys_answers():
    fitted, tests = fit_discriminant(*drawn([9, 9, 9, 9], 1), np.int32([-1, 0, 1, -1])), drawn([5] * 4, 2)[0]
    for ours, theirs in zip(fitted.answer(tests), jax.jit(fitted.answer)(tests), strict=True):
        np.testing.assert_allclose(np.float32(ours), np.float32(theirs), atol=1e-4)


def test_scores_are_calibrated():
    (features, labels), (tests, true) = drawn([20] * 20, 1, 2.0), drawn([100] * 20, 2, 2.0)
    chosen, scores, _ = fit_discriminant(features, labels).answer(tests)
    accuracy = (chosen.argmax(1) == true).mean()
    assert 0.4 < accuracy < 0.9
    assert scores.max(1).mean() == pytest.approx(accuracy, abs=0.06)


def test_known_images_are_unknown_as_often_as_the_two_limits_allow():
    """One in a hundred for being strange, and three for being far."""
    tests, _ = drawn([100] * 20, 0, 2.0)
    novelties = [fit_discriminant(*drawn([20] * 20, seed, 2.0)).answer(tests)[2] for seed in range(1, 11)]
    assert (np.stack(novelties) > 0.5).mean() == pytest.approx(0.04, abs=0.01)


def test_a_large_class_does_not_swallow_the_small_ones():
    tests, true = drawn([0] + [100] * 5, 2, 1.2)
    even, uneven = (fit_discriminant(*drawn([count] + [1] * 5, 1, 1.2)) for count in (1, 500))
    assert (predicted(uneven, tests) == true).mean() > (predicted(even, tests) == true).mean() - 0.05


@given(st.lists(st.integers(0, 99), min_size=1, max_size=9), st.integers(0, 99))
def test_a_forest_sums_subtrees_and_walks_down_the_likeliest(picks, seed):
    parents = np.int32([pick % (child + 1) - 1 for child, pick in enumerate(picks)])
    own = np.random.default_rng(seed).dirichlet(np.ones(len(parents)), 1)

    def total(column):
        return own[0, column] + sum(map(total, np.flatnonzero(parents == column)))

    path = [max(np.flatnonzero(parents == -1), key=total)]
    while len(children := np.flatnonzero(parents == path[-1])) and max(map(total, children)) >= own[0, path[-1]]:
        path.append(max(children, key=total))
    forest = Forest.of(parents)
    np.testing.assert_allclose(totals := forest.totals(own), [list(map(total, range(len(parents))))])
    assert np.flatnonzero(forest.path(own, totals)[0]).tolist() == path
