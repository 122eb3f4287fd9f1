"""FeCAM and RanPAC on features that are given, against NumPy, SciPy and scikit-learn."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import Ridge

import cil_jax
from cil_jax.core.job import drive
from cil_jax.data.feeds import Samples
from cil_jax.engine import loop
from cil_jax.engine.building import build_method
from cil_jax.parts import fecam, ranpac
from cil_jax.parts.covariances import Moments
from cil_jax.parts.method import Spec, Stage
from tests import photos
from tests.tiny import unit

KEY, BASE, CLASSES = jax.random.key(0), 3, 5
LABELS = np.repeat(range(CLASSES), [40, 40, 40, 4, 4])


def learned(name, encoder, **changes):
    """The method and its state after two stages of skewed Gaussian features, those features, and some queries."""
    config = cil_jax.load_config(
        name, photos.overrides(encoder) | {k.replace("__", "."): v for k, v in changes.items()}
    )
    method, generator = build_method(config, Spec(CLASSES, 2, BASE, 2, 40)), np.random.default_rng(0)
    width, state = method.encoder.width, method.init(KEY)
    centres, skews = generator.normal(size=(CLASSES, width)), generator.normal(size=(CLASSES, width, width)) / 4
    noise = np.einsum("nd,nde->ne", generator.normal(size=(len(LABELS), width)), skews[LABELS])
    features = (1 + centres[LABELS] / 2 + noise).astype(np.float32)
    images = np.zeros((len(LABELS), 16, 16, 3), np.uint8)
    for index, classes in enumerate((range(BASE), range(BASE, CLASSES))):
        rows = np.flatnonzero(np.isin(LABELS, classes))
        stage = Stage(index, classes, Samples.gather(images, rows, LABELS[rows], len(rows) + 2))

        def run(job, key, rows=rows):
            return np.pad(features[rows], ((0, 2), (0, 0))) if job.name == "features" else loop.complete(job, key)

        state = drive(method.learn(state, stage, KEY), KEY, run)
    return method, state, features, generator.normal(1, 1, (7, width)).astype(np.float32)


def statistics(features):
    groups = [features[label == LABELS].astype(float) for label in range(CLASSES)]
    means = np.stack([group.mean(0) for group in groups])
    return means, np.stack([np.cov(group.T) for group in groups]), softmax(16 * unit(means) @ unit(means[:BASE]).T, 1)


@given(st.integers(0, 2**31), st.integers(0, 12))
def test_moments_do_not_depend_on_how_the_images_arrive(seed, cut):
    generator = np.random.default_rng(seed)
    features, labels = generator.normal(50, 1, (12, 3)), generator.permutation([0] * 6 + [1] * 3 + [2, -1, -1])
    moments = Moments.empty(4, 3).updated(features[:cut], labels[:cut]).updated(features[cut:], labels[cut:])
    expected = [np.cov(features[labels == 0].T), np.cov(features[labels == 1].T), *np.zeros((2, 3, 3))]
    np.testing.assert_allclose(moments.covariances(), expected, atol=1e-4)


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("form", ["paper", "transformer"])
def test_fecam_scores_by_each_classes_mahalanobis_distance(form, calibrated, encoder):
    changes = {"fecam__form": form, "fecam__calibrated": calibrated, "fecam__ridge": 2, "fecam__power": 0.5}
    method, state, features, queries = learned("cecplus/cifar100_dinov2:fecam", encoder, **changes)
    powered = (lambda x: np.sign(x) * np.abs(x) ** 0.5) if form == "paper" else (lambda x: x)
    (means, _, weights), covariances = statistics(features), statistics(powered(features))[1]
    if calibrated:
        means[BASE:] = 0.75 * unit(means[BASE:]) + 0.25 * unit(weights[BASE:] @ unit(means[:BASE]))
        covariances[BASE:] += np.einsum("cb,bde->cde", weights[BASE:], covariances[:BASE])
    distances, eye = [], np.eye(features.shape[1])
    for mean, covariance in zip(means, covariances, strict=True):
        if form == "paper":
            for _ in range(2):
                between = (covariance.sum() - covariance.trace()) / (1 - eye).sum()
                covariance = covariance + eye * covariance.diagonal().mean() + (1 - eye) * between
            scale = np.diag(covariance.diagonal() ** -0.5)
            inverse = np.linalg.inv(scale @ covariance @ scale)
        else:
            inverse = np.linalg.pinv(np.corrcoef(covariance + 2 * eye), 1e-8)
        distances.append(cdist(unit(powered(queries)), unit(powered(mean[None])), "mahalanobis", VI=inverse)[:, 0] ** 2)
    np.testing.assert_allclose(method.scores(state, queries), 16 - 8 * np.transpose(distances), rtol=1e-3, atol=1e-3)


def test_fecam_measures_a_class_of_one_image_as_plain_prototypes_do():
    np.testing.assert_allclose(fecam.precision(np.zeros((4, 4)), fecam.FecamOptions()), np.eye(4), atol=1e-6)


def test_ranpac_in_stages_is_ridge_regression_on_all_the_images_at_once(encoder, monkeypatch):
    monkeypatch.setattr(ranpac, "_BATCH", 50)  # So that the last batch is padded.
    method, state, features, queries = learned("classic/cifar100_dinov2:ranpac", encoder, ranpac__width=96)
    hidden, asked = (np.maximum(x @ np.asarray(state.module["projection"], float), 0) for x in (features, queries))
    ridge = float(state.module["ridge"])
    expected = Ridge(ridge, fit_intercept=False).fit(hidden, np.eye(CLASSES)[LABELS]).predict(asked)
    np.testing.assert_allclose(method.scores(state, queries) / 16, expected, atol=1e-3)
    # 96 images fit 96 weights exactly, and the largest ridge predicts 0, so the best on other images is between.
    assert ranpac.RIDGES[0] < ridge < ranpac.RIDGES[-1]


def test_calibrated_ranpac_learns_later_classes_from_gaussians_that_borrow_from_the_base(encoder):
    changes = {"ranpac__width": 96, "ranpac__ridge": 10, "ranpac__calibrated": True, "ranpac__samples": 4000}
    _, state, features, _ = learned("cecplus/cifar100_dinov2:ranpac", encoder, **changes)
    (means, covariances, weights), projection = statistics(features), np.asarray(state.module["projection"])
    mean = 0.75 * means[4] + 0.25 * weights[4] @ means[:BASE]
    covariance = (covariances[4] + np.einsum("b,bde->de", weights[4], covariances[:BASE])) / 2
    found = ranpac.calibrated_gaussian(state.module["moments"], 4, BASE, 0.25)
    np.testing.assert_allclose(found[0], mean, atol=1e-4)
    np.testing.assert_allclose(found[1], covariance, atol=1e-4)

    targets, drawn = (
        state.module["sums"].targets,
        np.random.default_rng(1).multivariate_normal(mean, covariance, 20_000),
    )
    np.testing.assert_allclose(targets[:, 4] / 4000, np.maximum(drawn @ projection, 0).mean(0), atol=0.4)
    np.testing.assert_allclose(targets[:, 0], np.maximum(features[:40] @ projection, 0).sum(0), rtol=1e-4, atol=1e-3)


def test_ranpac_learns_from_folders(encoder, tmp_path):
    model, values = tmp_path / "model", photos.overrides(encoder) | {"ranpac.width": 96, "ranpac.ridge": 1}
    cil_jax.learn(model, photos.folder(tmp_path / "a", poodle=6, tabby=6), "cecplus/folders:ranpac", values)
    cil_jax.learn(model, photos.folder(tmp_path / "b", 10, car=5, tabby=2))
    results = cil_jax.predict(model, photos.folder(tmp_path / "test", 50, car=1, poodle=1, tabby=1))
    assert [result["labels"] for result in results] == [["car"], ["poodle"], ["tabby"]]
