import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax, softmax

from cil_jax.data.feeds import Batch
from cil_jax.parts import CosineHead, cross_entropy, labels_and_teacher, losses, lucir, ranking, term
from cil_jax.parts.losses import Columns
from cil_jax.parts.softening import Softening
from tests import tiny
from tests.tiny import unit

SEEDS = st.integers(0, 2**31)
# Four old classes, three new ones and one that is not seen yet.
COLUMNS = Columns(np.array([0, 0, 1, 1, 2, 2, 2, -1]), np.int32(2))


def drawn(seed):
    rng = np.random.default_rng(seed)
    return rng, *rng.normal(size=(2, 10, 8)).astype(np.float32), rng.integers(7, size=10)


@given(SEEDS)
def test_the_labels_loss_covers_the_seen_columns(seed):
    _, logits, _, labels = drawn(seed)
    outputs = tiny.outputs(logits, labels, COLUMNS, temperature=2.0)
    chances = expit(logits[:, :7] / 2)
    binary = -np.log(np.where(np.eye(7, dtype=bool)[labels], chances, 1 - chances)).mean()
    assert cross_entropy(outputs) == pytest.approx(binary, rel=1e-4)
    exclusive = -log_softmax(logits[:, :7], 1)[range(10), labels].mean()
    assert cross_entropy(outputs._replace(exclusive=True)) == pytest.approx(exclusive, rel=1e-4)


@given(SEEDS)
def test_icarl_under_a_softmax_adds_the_old_classes_distillation(seed):
    _, logits, teacher, labels = drawn(seed)
    taught = softmax(teacher[:, :4] / 2, 1)
    expected = -log_softmax(logits[:, :7], 1)[range(10), labels] - (taught * log_softmax(logits[:, :4] / 2, 1)).sum(1)
    outputs = tiny.outputs(logits, labels, COLUMNS, temperature=2.0, exclusive=True)
    loss, _ = labels_and_teacher(outputs._replace(teacher_targets=np.pad(taught, [(0, 0), (0, 4)])))
    assert loss == pytest.approx(expected.mean(), rel=1e-4)


@given(SEEDS, st.sampled_from([1, 3]))
def test_lucir_is_its_three_terms(seed, new):
    rng, features, before, labels = drawn(seed)
    labels, seen = labels % (4 + new), 4 + new
    columns = Columns(np.where(np.arange(8) < seen, COLUMNS.arrival, -1), COLUMNS.phase)
    head = {"kernel": rng.normal(size=(1, 8, 8)).astype(np.float32), "scale": np.float32(3)}
    cosines = unit(features) @ unit(head["kernel"][0].T).T
    hinges = [
        max(0.5 - row[label] + rival, 0)
        for row, label in zip(cosines, labels, strict=True)
        for rival in np.sort(row[4:seen])[-2:]
        if label < 4
    ]
    drift = np.mean([1 - a @ b for a, b in zip(unit(features), unit(before), strict=True)])
    entropy = -log_softmax(3 * cosines[:, :seen], 1)[range(10), labels].mean()
    outputs = tiny.outputs(
        CosineHead()(head, features), labels, columns, features, teacher_features=before, head=head, exclusive=True
    )
    loss = sum(term(outputs)[0] for term in lucir.lucir_terms(lucir.LucirOptions(feature_weight=7.0)))
    assert loss == pytest.approx(entropy + 7 * (4 / new) ** 0.5 * drift + np.mean(hinges or [0]), rel=1e-4)

    def by_scale(scale):
        scaled = head | {"scale": scale}
        return ranking(outputs._replace(logits=CosineHead()(scaled, features), head=scaled), 0.5)

    # A hinge that is not 0 is the margin less a gap in cosines, and the gap grows in proportion to the scale.
    slope = np.mean([(hinge - 0.5) / 3 * (hinge > 0) for hinge in hinges] or [0])
    assert jax.grad(by_scale)(3.0) == pytest.approx(slope, abs=1e-5)


def test_a_batch_without_exemplars_has_no_ranking_loss_and_a_finite_gradient():
    loss, gradient = jax.value_and_grad(losses.ranking_loss)(
        np.zeros((3, 8), np.float32), np.array([4, 5, 6]), COLUMNS, 0.5
    )
    assert loss == 0 and not gradient.any()


@given(SEEDS)
def test_proxies_are_weighted_by_the_softmax_of_their_cosines(seed):
    rng, features, _, _ = drawn(seed)
    kernel = rng.normal(size=(3, 8, 5)).astype(np.float32)
    cosines = np.einsum("nd,pcd->ncp", unit(features), unit(kernel.swapaxes(1, 2)))
    expected = 2 * (softmax(cosines, 2) * cosines).sum(2)
    np.testing.assert_allclose(CosineHead()({"kernel": kernel, "scale": 2}, features), expected, atol=1e-5)


@given(SEEDS)
def test_mixup_blends_images_as_it_blends_their_smoothed_labels(seed):
    labels = np.random.default_rng(seed).integers(7, size=10)
    hard = np.eye(8, dtype=np.float32)[labels]  # As images, these show each one's blend.
    batch, targets = Softening(0.14, 0.4)(Batch(hard, labels, 0, jax.random.key(seed)), hard, COLUMNS.seen)
    np.testing.assert_allclose(targets, 0.86 * batch.images + 0.02 * COLUMNS.seen, atol=1e-6)
    np.testing.assert_allclose(targets.sum(1), 1, atol=1e-6)
    assert (batch.images[np.arange(10), labels] >= 0.5).all()


def test_a_term_logs_its_own_value_once_beside_any_other_figures():
    def plain(outputs):
        return outputs.sum()

    def with_more(outputs):
        return outputs.sum(), {"largest": outputs.max()}

    def renamed(outputs):
        return (total := outputs.sum()), {"total": total}

    logs = [term(loss, 2.0)(np.float32([1, 3]))[1] for loss in (plain, with_more, renamed)]
    assert logs == [{"plain": 4}, {"with_more": 4, "largest": 3}, {"total": 4}]
