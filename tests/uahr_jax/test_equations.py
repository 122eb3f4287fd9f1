"""UAHR against plain NumPy loops over unpadded arrays, in float64."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cil_jax.parts.losses import Columns
from tests import tiny
from uahr_jax import hda
from uahr_jax.gre import extension_loss
from uahr_jax.uahr import FORMS, total_loss

pytestmark = pytest.mark.device

# Phases 0 to 2 are old, phase 3 is current and two columns are unseen.
ARRIVAL = np.array([0, 0, 0, 1, 1, 2, 2, 3, 3, 3, -1, -1])
OLD, SEEN, NEW = 7, 10, [7, 8, 9]
PHASES = [np.flatnonzero(phase == ARRIVAL) for phase in range(3)]
EARLIER = (np.arange(5)[:, None] == ARRIVAL) & (ARRIVAL < 3)
HYPER = {"columns": Columns(ARRIVAL, np.int32(3)), "gre": 1.0}
SEEDS = st.integers(0, 100_000)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def draw(seed, padding=False):
    """Forty samples. Some classes are absent or have one sample, and the mask has a spare row."""
    rng = np.random.default_rng(seed)
    choices = [-1] * padding + [0, 4, *NEW]
    labels = rng.choice(choices, 40, p=rng.dirichlet(np.ones(len(choices))))
    teacher = rng.normal(0, 1.5, (12, 12))[labels] + rng.normal(-0.5, 1.5, (40, 12))
    return SimpleNamespace(
        labels=labels,
        members=labels == np.arange(7, 11)[:, None],
        features=rng.normal(2, 1, (40, 5)) * rng.uniform(0.5, 1.5, (40, 1)),
        logits=rng.normal(0, 3, (40, 12)),
        teacher=teacher,
        taught=sigmoid(teacher),
        shuffled=rng.permutation(40),
    )


def bce(logits, targets):
    return -np.mean(targets * np.log(sigmoid(logits)) + (1 - targets) * np.log(1 - sigmoid(logits)))


def kernels(features, labels, classes):
    centres = [features[labels == label].mean(0) for label in classes if (labels == label).any()]
    nearest = [min((np.mean((a - b) ** 2) for b in centres if b is not a), default=np.inf) for a in centres]
    return [np.exp(-distance / (2 * 0.7**2)) for distance in nearest] or [0]


def spread(features):
    return features.std(0, ddof=1).mean() if len(features) > 1 else 0


@jax.jit(static_argnames="form")
def loss_and_gradients(features, logits, taught, labels, hyper, form):
    def loss(features, logits):
        outputs = tiny.outputs(logits, labels, hyper["columns"], features, teacher_targets=taught, temperature=2.5)
        return total_loss(outputs, form=form, sigma=0.7, gre=hyper["gre"])[0]

    return jax.value_and_grad(loss, (0, 1))(features, logits)


@given(SEEDS)
def test_extension_is_equation_1(seed):
    x = draw(seed, padding=True)
    for classes in (range(SEEN), NEW):
        expected = kernels(x.features, x.labels, classes)
        ours = jax.jit(extension_loss)(x.features, x.labels, np.isin(range(12), classes), 0.7)
        np.testing.assert_allclose(ours, [sum(expected), np.mean(expected)], rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("gre", [0.0, 1.0])
@given(seed=SEEDS)
def test_the_papers_loss_is_equation_5(gre, seed):
    x = draw(seed)
    classification = bce(x.logits[:, NEW], np.eye(12)[x.labels][:, NEW])
    distillation = bce(x.logits[:, :OLD], x.taught[:, :OLD])
    expected = classification + distillation + gre * 10 * sum(kernels(x.features, x.labels, range(SEEN)))
    loss, _ = loss_and_gradients(x.features, x.logits, x.taught, x.labels, HYPER | {"gre": gre}, "paper")
    assert loss == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("gre", [0.0, 1.0])
@given(seed=SEEDS)
def test_the_released_loss_is_one_cross_entropy_and_a_weight_without_gradient(gre, seed):
    x = draw(seed)
    targets = np.concatenate([x.taught[:, :OLD], np.eye(12)[x.labels][:, NEW]], 1)
    entropy, extension = bce(x.logits[:, :SEEN] / 2.5, targets), np.mean(kernels(x.features, x.labels, NEW))
    hyper = HYPER | {"gre": gre}
    loss, (_, gradient) = loss_and_gradients(x.features, x.logits, x.taught, x.labels, hyper, "released")
    assert loss == pytest.approx(entropy + gre * entropy / (10 * extension + 1) * extension, rel=1e-4)
    expected = (sigmoid(x.logits[:, :SEEN] / 2.5) - targets) / 2.5 / targets.size
    np.testing.assert_allclose(gradient[:, :SEEN], expected, atol=1e-8)


def test_the_first_phase_has_no_distillation_and_extension_only_as_released():
    x = draw(3)
    hyper = HYPER | {"columns": Columns(np.where(ARRIVAL < 0, -1, 0), np.int32(0))}
    paper, released = (loss_and_gradients(x.features, x.logits, x.taught, x.labels, hyper, f)[0] for f in FORMS)
    logits, targets = x.logits[:, :SEEN], np.eye(SEEN)[x.labels]
    extension = np.mean(kernels(x.features, x.labels, range(SEEN)))
    assert paper == pytest.approx(bce(logits, targets), rel=1e-4)
    assert released == pytest.approx(bce(logits / 2.5, targets) * (1 + extension / (10 * extension + 1)), rel=1e-4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("labels", [[7] * 40, [0] * 40, [7] * 39 + [8], [7, 8, 9, 0] + [4] * 36])
@pytest.mark.parametrize("scale", [0, 1])
def test_degenerate_batches_are_finite_and_unseen_columns_get_no_gradient(form, labels, scale):
    x, labels = draw(0), np.array(labels)
    features, members = scale * x.features, labels == np.arange(7, 11)[:, None]
    parents = jax.jit(hda.released_parents)(x.taught, features, members, EARLIER)
    taught = jax.jit(hda.align, static_argnums=5)(x.taught, members, parents, HYPER["columns"].old, 0.1, form)
    loss, (by_feature, by_logit) = loss_and_gradients(features, x.logits, taught, labels, HYPER, form)
    assert all(np.isfinite(value).all() for value in (loss, by_feature, by_logit, hda.spread(features, members)))
    assert by_logit[:, :SEEN].all()
    assert not by_logit[:, SEEN:].any()


def algorithm_1(logits, features):
    voters = {}
    for columns in PHASES if len(logits) else []:
        ballots = [columns[row[columns].argmax()] for row in logits]
        nominee = max(columns, key=ballots.count)
        if ballots.count(nominee) >= len(logits) / 2:
            voters[nominee] = features[np.equal(ballots, nominee)]
    fewest = min(map(len, voters.values()), default=0)
    return min(voters, key=lambda nominee: abs(spread(voters[nominee][:fewest]) - spread(features)), default=-1)


def released_search(taught, features):
    candidates = []
    for columns in PHASES if len(taught) else []:
        nominee = columns[taught[:, columns].mean(0).argmax()]
        above = taught[:, nominee] > 0.5
        stands = taught[:, nominee].mean() > 0.5 and above.sum() >= len(taught) / 2
        candidates.append((nominee, spread(features[above])) if stands else (-1, 0))
    return min(candidates, key=lambda candidate: abs(candidate[1] - spread(features)), default=(-1, 0))[0]


@settings(max_examples=200)
@given(SEEDS)
def test_both_ways_of_finding_the_parent(seed):
    x = draw(seed, padding=True)
    groups = [x.shuffled[members[x.shuffled]] for members in x.members]
    paper = jax.jit(hda.paper_parents)(x.teacher, x.features, x.members, EARLIER, x.shuffled)
    assert paper.tolist() == [algorithm_1(x.teacher[rows], x.features[rows]) for rows in groups]
    released = jax.jit(hda.released_parents)(x.taught, x.features, x.members, EARLIER)
    assert released.tolist() == [released_search(x.taught[rows], x.features[rows]) for rows in groups]


@pytest.mark.parametrize("form", FORMS)
@given(seed=SEEDS, parents=st.lists(st.integers(-1, OLD - 1), min_size=4, max_size=4))
def test_margins_move_the_parent_and_the_top_rival(form, seed, parents):
    x = draw(seed, padding=True)
    expected = x.taught.copy()
    for row, label in zip(expected, x.labels, strict=True):
        if label in NEW:
            parent = parents[label - OLD]
            rival = max((column for column in range(OLD) if column != parent), key=row.__getitem__)
            if parent >= 0 and (form == "paper" or row[parent] < 0.5):
                row[parent] = min(row[parent] + 0.1, 1)
            if form == "paper" or row[rival] > 0.5:
                row[rival] = max(row[rival] - 0.1, 0)
    ours = jax.jit(hda.align, static_argnums=5)(x.taught, x.members, np.array(parents), HYPER["columns"].old, 0.1, form)
    np.testing.assert_allclose(ours, expected, atol=1e-6)
