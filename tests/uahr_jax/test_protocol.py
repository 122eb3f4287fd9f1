import hashlib
import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cil_jax
from cil_jax.data import glyphs
from cil_jax.data.dataset import Dataset, Split
from cil_jax.data.sources import DataOptions
from cil_jax.parts import State
from cil_jax.parts.memory import Memory
from tests import tiny
from uahr_jax import hierarchy, metrics, phases
from uahr_jax.hierarchy import Hierarchy
from uahr_jax.phases import Phases
from uahr_jax.splits import Splits

A, B, C, D = "digit_two", "digit_three", "digit_four", "digit_five"


def write_files(folder, families=None, loners=(C,), order=(["low"], [A, C], [B])):
    tree = {"super_classes": families or {"low": [A, B]}, "other_sub_classes": loners}
    tasks = {f"task_{phase}": names for phase, names in reversed(list(enumerate(order)))}
    for name, content in (("hierarchy", tree), ("task_configurations", {"configuration_0": tasks})):
        (folder / f"iirc_glyphs_{name}.json").write_text(json.dumps(content, indent=1), "utf-8-sig", newline="\r\n")
    return folder


def options(folder, order):
    return DataOptions(splits=str(folder)), hierarchy.OrderOptions(order=order)


@pytest.fixture(scope="module")
def synthetic(reference_data):
    """The input on which the reference IIRC code was run: row i has label i % 100."""
    names = sorted(json.loads((reference_data / "splits/iirc/cifar100_classes.json").read_text())["classes"])
    train, test = (Split(np.zeros((n, 1, 1, 3), np.uint8), np.arange(n) % 100) for n in (50_000, 10_000))
    return Dataset("", tuple(names), train, test)


def test_splits_equal_the_reference_codes(reference_data, synthetic, monkeypatch):
    oracle = json.loads((reference_data / "oracles/iirc_cifar_counts.json").read_text())
    folder = reference_data / "splits/iirc"
    tree, order = hierarchy.load(*options(folder, 0), synthetic)
    splits = Splits(tree, synthetic.class_names, synthetic.train.labels, synthetic.test.labels, 0.1)
    monkeypatch.setattr(phases, "load_dataset", lambda *args, **kwargs: synthetic)
    benchmark = Phases(cil_jax.load_config("uahr/cifar100", {"data.splits": folder}))
    assert benchmark.class_names == sorted(
        oracle["per_class"], key=lambda c: oracle["per_class"][c]["index_configuration_0"]
    )
    for index, (classes, expected) in enumerate(zip(order, oracle["per_phase_configuration_0"], strict=True)):
        assert classes == expected["classes"]
        stage, rows = benchmark.stage(index, None), {}
        for split, samples in (("train", stage.train), ("intask_valid", stage.validation)):
            rows[split] = np.asarray(samples.rows)[: int(samples.count)]
            sizes = [np.count_nonzero(np.asarray(samples.labels) == column) for column in stage.classes]
            assert sizes == [oracle["per_class"][name][split] for name in classes]
        for split in ("posttask_valid", "test"):
            rows[split] = splits.complete(split, classes)
            rows[f"{split}_cumulative"] = splits.complete(split, benchmark.class_names[: stage.classes.stop])
        assert {split: len(rows[split]) for split in rows} == {split: expected[split] for split in rows}
        hashes = {split: hashlib.sha256(",".join(map(str, rows[split])).encode()).hexdigest() for split in rows}
        assert hashes == expected["sha256"]
        # One label for every test image scores 1 / 2 on those that have two.
        truth = splits.memberships(benchmark.class_names)[synthetic.test.labels]
        record = benchmark.evaluate(index, lambda rows, t=truth: np.eye(115)[t[rows].argmax(1)] - 0.5, State({}))
        assert record["test_size"] == expected["test_cumulative"]
        assert record["pw_js"] == pytest.approx(100 - 50 * expected["test_cumulative_two_labels"] / record["test_size"])


@pytest.mark.parametrize("number", range(10))
def test_every_preset_order_loads(reference_data, synthetic, number):
    _, order = hierarchy.load(*options(reference_data / "splits/iirc", number), synthetic)
    assert list(map(len, order)) == [10] + [5] * 21


def test_metrics_equal_the_reference_codes(reference_data):
    cases = json.loads((reference_data / "oracles/pwjs_cases.json").read_text())["cases"]
    assert len(cases) == 30
    for case in cases:
        pair = np.array(case["predictions"], bool), np.array(case["targets"], bool)
        ours = [f(*pair).mean() for f in (metrics.jaccard, metrics.precision_weighted_jaccard, metrics.strict_accuracy)]
        assert ours == pytest.approx([case["jaccard"], case["pw_js"], case["strict_accuracy"]], abs=1e-6)


@given(st.sets(st.integers(0, 5)), st.sets(st.integers(0, 5), min_size=1))
def test_pw_js_is_equation_6(predicted, true):
    expected = len(predicted & true) ** 2 / len(predicted | true) / len(predicted) if predicted else 0
    pair = (np.isin(range(6), list(labels))[None] for labels in (predicted, true))
    assert metrics.precision_weighted_jaccard(*pair)[0] == pytest.approx(expected)


def test_the_split_on_a_worked_example_with_the_cap():
    names = [f"c{label}" for label in range(17)]
    tree = Hierarchy.build({"big": names[:16]}, ["c16"], names, "example")
    splits = Splits(tree, names, np.arange(17).repeat(100), np.arange(17), 0.1)
    rows, labels = splits.incomplete("train", ["big"])
    assert rows.tolist() == [100 * child + rank for child in range(16) for rank in range(20, 36)]
    rows, labels = splits.incomplete("train", ["c16", "c1"])
    assert rows.tolist() == [*range(136, 200), *range(1620, 1700)]
    assert labels.tolist() == [1] * 64 + [0] * 80
    assert splits.incomplete("intask_valid", ["c1"])[0].tolist() == list(range(102, 110))
    assert splits.complete("posttask_valid", ["c1"]).tolist() == list(range(110, 120))


def test_evaluation_on_a_worked_example(tmp_path):
    benchmark = Phases(tiny.config("uahr/demo", data__splits=write_files(tmp_path)))
    assert benchmark.class_names == ["low", A, C, B]
    # Always "low" and the unseen B. Images of A have the labels {low, A}, those of B {low}, and those of C {C}.
    state = SimpleNamespace(parents=np.array([-1, 0, 0, 0]))
    record = benchmark.evaluate(1, lambda rows: np.tile([0, -1, -1, 9], (len(rows), 1)), state)
    assert (record["classes"], record["train_size"], record["test_size"]) == (3, 11 + 14, 12)
    assert [record["pw_js"], record["strict_accuracy"], *record["pw_js_by_phase"]] == pytest.approx(
        [50, 100 / 3, 75, 25]
    )
    assert (record["parents"], record["true_parents"]) == ({A: "low", C: "low"}, {A: "low", C: None})
    assert record["parent_accuracy"] == 50


def test_a_deeper_hierarchy_gives_every_ancestor_as_a_label():
    tree = Hierarchy.build({"animal": ["dog", "cat"], "dog": ["pug"]}, [], ["cat", "pug"], "example")
    splits = Splits(tree, ["cat", "pug"], np.arange(20) % 2, np.arange(2), 0.1)
    assert splits.memberships(["animal", "dog", "pug", "cat"]).astype(int).tolist() == [[1, 0, 0, 1], [1, 1, 1, 0]]


def test_validation_images_are_neither_trained_on_nor_test_images():
    benchmark = Phases(tiny.config("uahr/demo", data__evaluate_on="posttask_valid"))
    stages = [benchmark.stage(index, None) for index in range(benchmark.spec.stages)]
    groups = [
        np.concatenate([stage.train.images for stage in stages]),
        np.concatenate([stage.validation.images for stage in stages]),
        benchmark.images,
        glyphs.generate(20, 4).test.images,
    ]
    distinct = [{image.tobytes() for image in group if image.any()} for group in groups]
    assert len(set.union(*distinct)) == sum(map(len, distinct))
    assert len(distinct[2]) == 300


def test_a_memory_cannot_fetch_more_than_its_share_or_unseen_images():
    benchmark = Phases(tiny.config("uahr/demo"))
    first = benchmark.stage(0, None).train
    own = np.asarray(first.rows)[np.asarray(first.labels) == 0]
    for rows, cause in ((own[None, :3], "more than"), (np.array([[-1], own[:1]]), "never shown")):
        with pytest.raises(ValueError, match=cause):
            benchmark.stage(1, SimpleNamespace(memory=Memory(rows)))


@given(st.integers(0, 1000))
def test_drawn_orders_are_valid_and_complete(seed):
    families = {f"family{f}": [f"{f}.{child}" for child in range(5)] for f in range(16)}
    tree = Hierarchy.build(families, [], [child for family in families.values() for child in family], "example")
    order = hierarchy.draw_order(tree, seed, 13)
    tree.check_order(order, "drawn")
    assert sum(map(len, order)) == 96


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"families": {"low": [A, B, "unicorn"]}}, "names 'unicorn'"),
        ({"loners": [C, "unicorn"]}, "names 'unicorn'"),
        ({"loners": [C, A]}, f"lists {A!r} twice"),
        ({"families": {"low": [A, B], "high": [D, B]}}, f"lists {B!r} twice"),
        ({"families": {"low": [A, B, "high"], "high": ["low"]}}, "cycle: 'low'"),
        ({"families": {"low": [A, B, "low"]}}, "cycle: 'low'"),
        ({"families": {A: [B], B: [A]}}, f"cycle: {A!r}"),
        ({"families": {D: [A, B]}}, f"{D!r} is also a class"),
        ({"families": {"low": []}}, "'low' has no classes"),
        ({"families": {"low": A}}, "'low' must be a list"),
        ({"order": [["low"], [A, "unicorn"]]}, "names 'unicorn'"),
        ({"order": [["low"], [A], [A]]}, f"lists {A!r} twice"),
        ({"order": [[A], ["low"]]}, f"{A!r} must come in a later phase than its parent 'low'"),
        ({"order": [["low", A]]}, f"{A!r} must come in a later phase"),
        ({"order": [[C], [A]]}, f"{A!r} must come in a later phase"),
        ({"order": [["low"], []]}, "phase 1 has no classes"),
        ({"order": []}, "has no task_0"),
    ],
)
def test_a_bad_hierarchy_or_order_exits_2_with_the_class_named(files, cause, tmp_path, capsys):
    argv = tiny.arguments("uahr/demo", tmp_path / "run", data__splits=write_files(tmp_path, **files))
    assert cause in tiny.refusal(capsys, argv)
    assert not (tmp_path / "run").exists()


def test_an_absent_order_and_a_repeated_superclass_are_refused(tmp_path, capsys):
    argv = tiny.arguments("uahr/demo", tmp_path / "run", data__splits=write_files(tmp_path))
    assert "data.order is 3" in tiny.refusal(capsys, [*argv, "--config.data.order=3"])
    (tmp_path / "iirc_glyphs_hierarchy.json").write_text('{"super_classes": {"low": [], "low": []}}')
    assert "lists 'low' twice" in tiny.refusal(capsys, argv)
