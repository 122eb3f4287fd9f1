import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cil_jax
from tests import photos, small_runs, tiny
from uahr_jax.phases import Phases

FAMILIES = {"animal": ["cat", "dog"], "cat": ["siamese", "tabby"], "dog": ["beagle", "collie", "poodle"]}


def write(root, families, **more):
    (root / "hierarchy.json").write_text(json.dumps({**more, "super_classes": families}))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_runs.benchmark(tmp_path_factory.mktemp("data"))


@given(st.data(), st.integers(0, 9), st.booleans())
def test_the_order_of_names_in_the_file_changes_nothing(data, draws, order, lists_the_rest):
    def phases():
        built = Phases(cil_jax.load_config("uahr/folders", {"data.dir": data, "data.order": order}))
        return built.class_names, built.fingerprint

    write(data, FAMILIES)
    expected = phases()
    shuffled = {name: draws.draw(st.permutations(FAMILIES[name])) for name in draws.draw(st.permutations([*FAMILIES]))}
    write(data, shuffled, **({"other_sub_classes": ["car"]} if lists_the_rest else {}))
    assert phases() == expected


@pytest.fixture
def argv(encoder, tmp_path):
    values = small_runs.overrides(encoder, small_runs.benchmark(tmp_path), few_shot=False)
    return ["run", "uahr/folders", "--workdir", str(tmp_path / "run"), *small_runs.flags(values)]


def test_a_class_folder_that_the_file_leaves_out_is_named(argv, tmp_path, capsys):
    write(tmp_path, photos.KINDS, other_sub_classes=[])
    assert "leaves out the class 'car'" in tiny.refusal(capsys, argv)


def test_a_renamed_superclass_is_refused(argv, tmp_path, capsys):
    assert tiny.main([*argv, "--config.stages=1"]) == 0
    before = tiny.contents(tmp_path / "run")
    write(tmp_path, {"hound": photos.KINDS["dog"], "cat": photos.KINDS["cat"]})
    assert "'dog' is no longer one" in tiny.refusal(capsys, argv)
    assert tiny.contents(tmp_path / "run") == before
