import sys

import pytest

import cil_jax
from tests import tiny

CONFIG = (
    "import cil_jax\nimport beside\ndef get_config():\n    return cil_jax.load_config('uahr/demo', beside.values())\n"
)


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])


def write(folder, beside, config=CONFIG):
    folder.mkdir(exist_ok=True)
    (folder / "beside.py").write_text(beside)
    (folder / "mine.py").write_text(config)
    return folder / "mine.py"


def test_each_config_imports_the_module_beside_it_and_hides_no_installed_one(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    for seed in (3, 4):
        path = write(tmp_path / str(seed), f"import colorsys\ndef values():\n    return {{'seed': {seed}}}\n")
        (path.parent / "colorsys.py").write_text("raise SystemExit")
    assert [cil_jax.load_config(tmp_path / seed / "mine.py").seed for seed in "343"] == [3, 4, 3]


@pytest.mark.parametrize(
    ("beside", "config", "expected"),
    [
        ("def values():\n\n    return 1 / 0\n", CONFIG, "beside.py, line 3: ZeroDivisionError"),
        ("\ndef values(:\n", CONFIG, "beside.py, line 2: SyntaxError"),
        ("def values():\n    return {'sead': 1}\n", CONFIG, "mine.py, line 4: unknown config key 'sead'"),
        ("", "import json\njson.loads('')\n", "mine.py, line 2: JSONDecodeError"),
        ("", "def get_config():\nreturn\n", "mine.py, line 2: IndentationError"),
        ("", "", "mine.py: it has no get_config()"),
    ],
)
def test_an_error_names_the_users_file_and_line(beside, config, expected, tmp_path, capsys):
    assert expected in tiny.refusal(capsys, ["run", str(write(tmp_path, beside, config))])
