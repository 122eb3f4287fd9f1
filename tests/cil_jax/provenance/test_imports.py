import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cil_jax
from cil_jax.core import user_files
from cil_jax.provenance import sources

MODULES = ["plain", "kit.first", "kit.second", "kit.deep.third", "loose.fourth"]
REGISTER = "import cil_jax\ncil_jax.register('cecplus', 'listed')(type('Listed', (), {}))\n"
LOADED = """
import runpy, sys
sys.modules["cil_jax"] = type("Stub", (), {"register": lambda *names: lambda method: method})
runpy.run_path("root.py")
print(*(module.__file__ for module in sys.modules.values() if getattr(module, "__file__", None)), sep="\\n")
"""


def statement(importer, name, style):
    package, _, leaf = name.rpartition(".")
    if style == "relative" and importer.startswith("kit.") and name.startswith("kit."):
        return f"from {'.' * importer.count('.')}{package[4:]} import {leaf}\n"
    if style == "from" and package:
        return f"from {package} import {leaf}\n"
    return f"try:\n    import {name}\nfinally:\n    pass\n"


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["root", "root", *MODULES]),
            st.sampled_from(MODULES),
            st.sampled_from(["plain", "from", "relative"]),
        ),
        max_size=8,
    )
)
def test_the_recorded_files_are_those_that_python_loads(tmp_path_factory, edges):
    root = tmp_path_factory.mktemp("project")
    for name in ("root", "kit.__init__", "kit.deep.__init__", *MODULES):
        (path := root / f"{name.replace('.', '/')}.py").parent.mkdir(parents=True, exist_ok=True)
        lines = [statement(*edge) for edge in edges if edge[0] == name]
        path.write_text("".join(lines) + REGISTER * (name == "root"))
    loaded = subprocess.check_output([sys.executable, "-S", "-c", LOADED], cwd=root, text=True).splitlines()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [*sys.path])
        user_files.import_files(root / "root.py")
        recorded = sources.code_of(cil_jax.load_config("cecplus/demo:listed")).paths.values()
    own = {str(path) for path in recorded if path.is_relative_to(root)}
    assert own == {path for path in loaded if path.startswith(str(root))} | {str(root / "root.py")}


def test_a_shipped_method_records_its_own_files_and_no_other_methods():
    files = sources.code_of(cil_jax.load_config("cecplus/demo:cecplus")).files
    assert {"cecplus_jax/krrm.py", "cecplus_jax/metrics.py", "cil_jax/engine/loop.py"} <= set(files)
    assert not [name for name in files if name.startswith(("uahr_jax", "jax", "cil_jax/report", "cil_jax/cli"))]
    assert "cecplus_jax/methods/fact.py" not in files


def test_an_import_inside_a_late_function_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    late = "\n\ndef first():\n    pass\n\n\ndef second():\n    import late\n    return '''\n\ndef text(): ...'''\n"
    (tmp_path / "root.py").write_text(REGISTER + late)
    (tmp_path / "late.py").write_text("")
    user_files.import_files(tmp_path / "root.py")
    assert "late.py" in sources.code_of(cil_jax.load_config("cecplus/demo:listed")).files
