import pytest

import cil_jax
from cil_jax.cli.main import main
from cil_jax.core.options import flatten
from tests import tiny


def test_list_has_a_line_for_each_config_and_method(capsys):
    assert main(["list"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if line.startswith(" "))
    assert {"cecplus/cifar100", "uahr/demo", "cecplus/*:prototypes", "uahr/*:icarl_cnn"} <= set(lines)


def test_overrides_take_the_type_of_their_key():
    text = {"stages": "3", "train.learning_rate": "1", "reuse": "False", "data.dir": "2024", "data.draw": "None"}
    config = cil_jax.load_config("cecplus/demo:prototypes", text)
    assert [repr(config[key]) for key in text] == ["3", "1.0", "False", "'2024'", "None"]
    assert config.method == "prototypes"


def test_a_config_object_is_copied():
    config = cil_jax.load_config("cecplus/demo")
    assert cil_jax.load_config(config, {"train.epochs": 99}).train.epochs == 99
    assert config.train.epochs != 99


def test_a_config_file_is_read_with_its_method(tmp_path):
    path = tmp_path / "my: config.py"
    path.write_text("import cil_jax\ndef get_config():\n    return cil_jax.load_config('uahr/demo', {'seed': 7})\n")
    config = cil_jax.load_config(f"{path}:icarl_cnn")
    assert (config.name, config.method, config.seed) == ("my: config", "icarl_cnn", 7)
    assert cil_jax.load_config(path).method == "uahr"


@pytest.mark.parametrize("name", cil_jax.catalogue()["configs"])
def test_every_key_is_in_the_reference(name, request):
    reference = (request.config.rootpath / "docs" / "config-reference.md").read_text()
    assert [key for key in flatten(cil_jax.load_config(name).to_dict()) if f"`{key}`" not in reference] == []


@pytest.mark.parametrize(
    ("name", "flag", "cause"),
    [
        ("cecplus/demo", "--config.train.epoch=3", "did you mean 'train.epochs'"),
        ("cecplus/demo", "--config.train=3", "unknown config key 'train'"),
        ("cecplus/demo", "--config.train.epochs=2.5", "train.epochs takes a whole number"),
        ("cecplus/demo", "--config.train.epochs=0", "train.epochs must be at least 1"),
        ("cecplus/demo", "--config.train.learning_rate=nan", "train.learning_rate must be"),
        ("cecplus/demo", "--config.train.schedule=plateau", "unknown train.schedule"),
        ("cecplus/demo", "--config.train.epochs=1000000000", "train.epochs must be at most 10000"),
        ("cecplus/demo", "--config.pirl.episodes=99999999999", "pirl.episodes must be at most"),
        ("cecplus/demo", "--config.data.dir=images", "draws its own glyphs"),
        ("cecplus/demo:uahr", "--config.setting=uahr", "this config's setting is cecplus"),
        ("cecplus/demo", "--config.seed", "needs a value"),
        ("cecplus/demo", "--config.stages=0", "stages must be"),
        ("cecplus/demo", "--epochs=3", "unrecognized arguments"),
        ("cecplus/demo", "--config.model.backbone=resnet19", "unknown model.backbone"),
        ("cecplus/demo", "--config.data.ways=41", "only 40 classes"),
        ("cecplus/demo", "--config.data.ways=7", "does not divide"),
        ("cecplus/demo", "--config.data.shots=21", "only 20 training images"),
        ("cecplus/demo", "--config.data.draw=None", "no standard split file"),
        ("cecplus/demo", "--config.pirl.ways=61", "only 60 base classes"),
        ("cecplus/demo", "--config.pirl.queries=20", "only 20 images"),
        ("cecplus/demo:prototype", "--config.seed=0", "did you mean 'prototypes'"),
        ("uahr/demo", "--config.uahr.parents=code", "unknown uahr.parents"),
        ("uahr/demo", "--config.uahr.gre=maybe", "true or false"),
        ("uahr/demo", "--config.data.train_per_class=2", "has no images"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_no_workdir(name, flag, cause, tmp_path, capsys):
    assert cause in tiny.refusal(capsys, [*tiny.arguments(name, tmp_path / "run"), flag])
    assert not (tmp_path / "run").exists()


def test_missing_files_and_mistyped_config_files_are_named(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.py").write_text(
        "import cil_jax\n"
        "def get_config():\n    config = cil_jax.load_config('cecplus/demo')\n"
        "    config.train.epoch = 1\n    return config\n"
    )
    assert "epoch" in tiny.refusal(capsys, ["run", "typo.py"])
    assert "did you mean 'cecplus/demo'" in tiny.refusal(capsys, ["run", "cecplus/dem"])
    assert "no config file absent.py" in tiny.refusal(capsys, ["run", "absent.py"])
    assert "absent does not exist" in tiny.refusal(capsys, ["run", "uahr/cifar100", "--config.data.dir", "absent"])
    assert not (tmp_path / "runs").exists()
