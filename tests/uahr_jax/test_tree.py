import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cil_jax
from cil_jax.data import glyphs
from tests import tiny
from uahr_jax.hda import entropy_parents
from uahr_jax.phases import Phases
from uahr_jax.tree.containment import infer_parents, resemblance
from uahr_jax.tree.paths import lineage, path_logits
from uahr_jax.tree.readout import Readout, choose_parents
from uahr_jax.tree.softmax import tree_softmax_loss

pytestmark = pytest.mark.device


def descend(own, parents, cautious):
    def mass(node):
        return own[node] + sum(map(mass, np.flatnonzero(parents == node)))

    path = [-1]
    while len(children := np.flatnonzero(parents == path[-1])):
        best = max(children, key=mass)
        if path[-1] >= 0 and (mass(path[-1]) - mass(best) if cautious else own[path[-1]]) > mass(best):
            break
        path.append(best)
    return path[1:]


@given(st.integers(0, 10_000), st.booleans(), st.booleans())
def test_the_prediction_is_the_path_of_a_greedy_descent_ties_included(seed, chain, cautious):
    rng = np.random.default_rng(seed)
    parents = np.array([node - 1 if chain else rng.integers(-1, node) for node in range(9)] + [-1] * 3)
    own = np.float32(rng.integers(1, 5, (6, 12)) * (np.arange(12) < 9) / 64)
    for row, logits in zip(own, jax.jit(path_logits, static_argnums=2)(own, parents, cautious), strict=True):
        assert np.flatnonzero(logits >= 0).tolist() == descend(row, parents, cautious)


def unit(vectors):
    return np.float32(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def test_resemblance_is_the_mean_cosine_of_different_images():
    first, second = (unit(np.random.default_rng(size).normal(1, 1, (size, 5))) for size in (4, 3))
    within = [(group @ group.T)[~np.eye(len(group), dtype=bool)].mean() for group in (first, second)]
    between = (first @ second.T).mean()
    ours = resemblance(np.stack([first.sum(0), second.sum(0)]), np.float32([4, 3]))
    np.testing.assert_allclose(ours, [[within[0], between], [between, within[1]]], rtol=1e-5)


# animal, car; dog, cat; poodle, tabby, rock; beagle
ARRIVAL, PARENTS = np.array([0, 0, 1, 1, 2, 2, 2, 3]), [-1, -1, 0, 0, 2, 3, -1, 2]


def three_levels(seed, size):
    """Each class's features. A leaf's are the sum of its ancestors' directions, its own, and noise."""
    rng, directions = np.random.default_rng(seed), np.eye(64)
    dogs, cats, cars = [(0, 1, 3), (0, 1, 4), (0, 1, 5)], [(0, 2, 6), (0, 2, 7), (0, 2, 8)], [(9, 10, 11), (9, 10, 12)]
    classes = [dogs + cats, cars, dogs, cats, dogs[:1], cats[:1], [(13, 14, 15)], dogs[1:2]]
    centres = [
        [directions[list(leaves[n % len(leaves)])].sum(0) for n in range(count)]
        for leaves, count in zip(classes, [60 - size] * 4 + [size] * 4, strict=True)
    ]
    return [unit(group + rng.normal(0, 0.1, (len(group), 64))) for group in centres]


@given(st.integers(0, 10_000), st.sampled_from([12, 48]))
def test_containment_finds_parents_three_levels_deep_whatever_the_class_sizes(seed, size):
    groups, parents = three_levels(seed, size), np.full(8, -1)
    sums, sizes = np.stack([group.sum(0) for group in groups]), np.float32([len(group) for group in groups])
    for phase in range(4):
        seen = phase >= ARRIVAL
        parents = jax.jit(infer_parents)(
            sums * seen[:, None], sizes * seen, np.where(seen, ARRIVAL, -1), parents, phase, 0.7
        )
    assert parents.tolist() == PARENTS


@pytest.mark.parametrize(("seed", "leaf_size"), [(0, 24), (1, 72)])
def test_claims_find_most_parents_three_levels_deep_whatever_the_class_sizes(seed, leaf_size):
    """Three classes, three under each, four under each of those, and six on their own."""
    rng, true = np.random.default_rng(seed), np.r_[[-1] * 3, np.arange(9) // 3, 3 + np.arange(36) // 4, [-1] * 6]
    above, phases = np.asarray(lineage(true)), np.r_[[0] * 3, [1] * 9, 2 + rng.permutation(42) % 6]
    centres, groups = above @ rng.normal(size=(54, 64)) / np.sqrt(above.sum(1, keepdims=True)), []
    for label in range(54):
        leaves = np.resize(12 + np.flatnonzero(above[12:, label]), leaf_size if label >= 12 else 96 - leaf_size)
        groups.append(centres[leaves] + rng.normal(size=(len(leaves), 64)))
    labels = np.concatenate([np.full(len(group), label) for label, group in enumerate(groups)])
    parents, readout = np.full(54, -1), Readout.empty(54, 64)
    for phase in range(8):
        arrival = np.where(phases <= phase, phases, -1)
        readout = readout.updated(np.concatenate(groups), np.where(arrival[labels] >= 0, labels, -1), arrival)
        parents = choose_parents(readout.kinship(arrival), parents, 1.1)
    assert parents[48:].tolist() == [-1] * 6
    assert (parents == true)[3:48].mean() > 0.8


def test_the_tree_softmax_accepts_a_labels_descendants_and_discounts_class_sizes():
    accepts, counts = np.eye(4, dtype=bool) | (np.arange(16).reshape(4, 4) == 1), np.float32([2, 10, 4, 0])
    logits = np.log(np.float32([[1, 2, 3, 99]] * 2))
    expected = -(np.log((2 + 20) / 34) + np.log(20 / 34)) / 2
    assert tree_softmax_loss(logits, np.eye(4)[:2], accepts, counts) == pytest.approx(expected)


def test_common_uncertainty_names_a_parent_only_where_the_teacher_is_sure():
    logits = np.float32([[0, 9, 0, 99], [0, 7, 1, 99], [1, 1, 0.9, 99]])
    members = np.array([[True, True, False], [False, False, True], [False] * 3])
    assert entropy_parents(logits, members, np.arange(4) < 3, 0.5).tolist() == [1, -1, -1]


@pytest.mark.slow
def test_any_method_can_predict_by_the_tree_and_then_reports_both_scores(tmp_path):
    config = tiny.config("uahr/demo:icarl_cnn", stages=2, train__schedule="one_cycle", memory__per_class=8)
    plain, both = (cil_jax.run(config, tmp_path / str(on), {"tree.predict": on})["stages"] for on in (False, True))
    assert [stage["head_pw_js"] for stage in both] == [stage["pw_js"] for stage in plain]
    assert both[1]["pw_js"] > plain[1]["pw_js"]


@pytest.mark.slow
def test_tree_trains_an_encoder_finds_parents_and_goes_on_from_a_checkpoint(tmp_path):
    config = tiny.config("uahr/demo:tree", stages=3, memory__per_class=8, data__train_per_class=60, augment__size=16)
    whole = cil_jax.run(config, tmp_path / "whole")
    assert whole["summary"]["parent_accuracy"] > 50
    assert whole["summary"]["last_pw_js"] > 25
    cil_jax.run(config, tmp_path / "parts", {"stages": 2})
    assert cil_jax.run(config, tmp_path / "parts")["stages"] == whole["stages"]


def test_classes_cut_to_one_size_keep_every_child_of_a_superclass():
    whole, cut = (Phases(tiny.config("uahr/demo", data__class_size=size)).stage(0, None).train for size in (None, 10))
    assert set(np.bincount(cut.labels)) == {10}
    fine = glyphs.generate(20, 4).train.labels
    assert set(fine[cut.rows]) == set(fine[whole.rows])
