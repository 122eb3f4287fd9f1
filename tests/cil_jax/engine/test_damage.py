import errno
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cil_jax
from cil_jax.cli.main import main
from cil_jax.engine import checkpoints
from tests import small_runs, tiny
from tests.small_runs import flipped

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(scope="module")
def values(encoder, tmp_path_factory):
    return small_runs.overrides(encoder, small_runs.benchmark(tmp_path_factory.mktemp("data")))


@pytest.fixture(scope="module")
def finished(values, tmp_path_factory):
    cil_jax.run("cecplus/folders", workdir := tmp_path_factory.mktemp("finished") / "run", values | {"stages": 2})
    return workdir


@pytest.fixture(scope="module")
def taught(values, finished, tmp_path_factory):
    model = shutil.copytree(finished, tmp_path_factory.mktemp("taught") / "model")
    cil_jax.learn(model, Path(values["data.dir"], "test"))
    return model


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def argv(values, workdir):
    return ["run", "cecplus/folders", "--workdir", str(workdir), *small_runs.flags(values | {"stages": 2})]


@pytest.mark.parametrize(
    "error", [OSError(errno.EMFILE, "Too many open files"), ValueError("RESOURCE_EXHAUSTED: Too many open files")]
)
def test_a_passing_error_stops_the_run_and_changes_nothing(error, values, run, monkeypatch, capsys):
    def load(*args, **kwargs):
        raise error

    before = tiny.contents(run)
    monkeypatch.setattr(checkpoints.ocp, "load", load)
    assert main(argv(values, run)) == 1
    assert "Too many open files" in capsys.readouterr().err
    assert tiny.contents(run) == before


@pytest.fixture(params=["today's", "format 3"])
def series(request, run, tmp_path):
    if request.param == "format 3":
        shutil.unpack_archive(FIXTURES / "format3_runs.zip", tmp_path)
        run = tmp_path / "between_stages"
    return checkpoints.Series(run / "checkpoints" / "stages")


# In a process of its own: without files, Orbax leaves half-made event loops behind, and pytest cannot report them.
WITH_FEW_FILES = """
import os, resource, sys
from pathlib import Path
from cil_jax.engine import checkpoints

series, failures = checkpoints.Series(Path(sys.argv[1])), 0
tree, limits = series.read(series.numbers()[-1]).tree, resource.getrlimit(resource.RLIMIT_NOFILE)
os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
for spare in range(6):
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + spare, limits[1]))
    try:
        assert series.latest(lambda: tree)
    except OSError:
        failures += 1
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
print(failures)
"""


@pytest.mark.slow
def test_really_running_out_of_files_condemns_no_checkpoint(series):
    before = tiny.contents(series.folder)
    assert int(subprocess.check_output([sys.executable, "-c", WITH_FEW_FILES, series.folder])) > 0
    assert tiny.contents(series.folder) == before


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:9])])
def test_a_lost_or_cut_file_is_proven_damage_or_harmless(series, harm):
    number = series.numbers()[-1]
    tree, proven = series.read(number).tree, 0
    for path, content in tiny.contents(series.folder / str(number)).items():
        harm(path)
        try:
            np.testing.assert_equal(series.read(number).tree, tree)
        except checkpoints.DamagedError:
            proven += 1
        path.write_bytes(content)
    assert proven >= 3


@pytest.mark.parametrize(
    ("model", "file", "text"),
    [
        ("finished", "checkpoints/manifest.json", b"beagle"),
        ("finished", "config.json", b"16.0"),
        ("taught", "checkpoints/stages/2/_CHECKPOINT_METADATA", b"beagle"),
    ],
)
def test_a_flipped_class_name_or_value_is_an_error(model, file, text, request, tmp_path, capsys):
    path = shutil.copytree(request.getfixturevalue(model), tmp_path / "model") / file
    path.write_bytes(flipped(path.read_bytes(), path.read_bytes().index(text) + 1))
    assert "is damaged" in tiny.refusal(capsys, ["predict", str(tmp_path / "model"), "any.png"])


@settings(max_examples=150)
@given(st.data(), st.integers(0, 7))
def test_any_flipped_bit_is_an_error_or_changes_nothing(taught, draws, bit):
    def opened():
        model = cil_jax.load_model(taught)
        model.config.data.dir = None  # It only says where the data were, and their fingerprint checks it.
        return model.classes, model.config.to_dict(), model.spec, np.asarray(model.state.sums).tolist()

    files = [taught / "config.json", taught / "checkpoints/manifest.json"] * 3
    path = draws.draw(st.sampled_from(files + sorted(tiny.contents(taught / "checkpoints/stages/2"))))
    content = path.read_bytes()
    path.write_bytes(flipped(content, draws.draw(st.integers(0, len(content) - 1)), bit))
    try:
        found = opened()
    except cil_jax.InputError:
        return
    finally:
        path.write_bytes(content)
    assert found == opened()


def test_a_moved_weights_folder_is_edited_into_the_config(run, values, encoder, tmp_path):
    image = Path(values["data.dir"], "test", "car")
    expected, config = cil_jax.predict(run, image), json.loads((run / "config.json").read_text())
    config["model"]["pretrained"] = str(moved := shutil.copytree(encoder, tmp_path / "moved"))
    (run / "config.json").write_text(json.dumps(config, indent=4, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert cil_jax.predict(run, image) == expected

    network = json.loads((moved / "config.json").read_text())
    (moved / "config.json").write_text(json.dumps(network | {"num_attention_heads": 1}))
    with pytest.raises(cil_jax.InputError, match="other pretrained weights"):
        cil_jax.predict(run, image)


@pytest.mark.parametrize("stored", ["3", None, 3.5])
def test_a_manifest_whose_format_is_no_number_is_named(stored, values, run, capsys):
    path = run / "checkpoints" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": stored}))
    for command in (argv(values, run), ["predict", str(run), "any.png"], ["report", str(run)]):
        assert f"{path} is damaged" in tiny.refusal(capsys, command)
    assert main([*argv(values, run), "--overwrite"]) == 0


def test_a_looping_link_is_named_wherever_it_is_given(values, run, tmp_path, capsys):
    (loop := tmp_path / "loop").symlink_to(loop)
    data = shutil.copytree(values["data.dir"], tmp_path / "data")
    for command in (
        argv(values, loop),
        argv(values, loop / "run"),
        argv(values | {"data.dir": loop}, tmp_path / "new"),
        argv(values | {"model.pretrained": loop}, tmp_path / "new"),
        ["run", str(loop)],
        ["report", str(loop)],
        ["predict", str(loop), "any.png"],
        ["predict", str(run), str(loop)],
        ["learn", str(run), str(loop)],
        ["export", str(run), str(loop)],
    ):
        line = tiny.refusal(capsys, command)
        assert str(loop) in line and "Errno" not in line
    (data / "train" / "husky").symlink_to(loop)
    assert "husky leads nowhere" in tiny.refusal(capsys, ["learn", str(run), str(data / "train")])


@pytest.mark.parametrize("full_at", ["the folder", "the arrays"])
def test_a_full_temporary_folder_is_named(full_at, values, tmp_path, monkeypatch, capsys):
    def fail(*args, **kwargs):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(*((tempfile, "mkdtemp") if full_at == "the folder" else (checkpoints, "_write")), fail)
    assert main(argv(values, tmp_path / "run")) == 1
    line = capsys.readouterr().err.splitlines()[-1]
    assert f"no room in the temporary folder {tempfile.gettempdir()}" in line and "TMPDIR" in line
