"""Each script against stand-in executables. The stand-ins for gcloud and sky run what the real ones would send."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[2] / "launch"
AWKWARD = ["run", "my config.py", "--workdir", "gs://b/it's", '--config.name=$(touch x) `touch x`;"*"\\\n&é']
# The remote machine's folder is `$HOME`.
GCLOUD = """
os.chdir(os.environ['HOME'])
if sys.argv[4] == 'scp' and os.path.exists(sys.argv[5]):
    subprocess.run(['cp', sys.argv[5], sys.argv[6].partition(':')[2]])
[subprocess.run(['sh', '-c', a[10:]]) for a in sys.argv if a.startswith('--command=exec')]
"""
SKY = """
(archive,) = (word[10:] for word in sys.argv if word.startswith('CIL_FILES='))
subprocess.run(['cp', archive, os.environ['HOME'] + '/cil-files.tar'])
"""


@pytest.fixture
def home(tmp_path):
    def stand_in(path, rest=""):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        log = f"{tmp_path / Path(path).name}.calls"
        record = f"print(json.dumps(sys.argv[1:]), file=open({log!r}, 'a'), flush=True)"
        (tmp_path / path).write_text(f"#!{sys.executable} -S\nimport json, os, subprocess, sys\n{record}\n{rest}")
        (tmp_path / path).chmod(0o755)

    stand_in("cil-venv/bin/cil", "sys.exit(int(os.environ.get('STATUS', 0)))")
    stand_in("bin/gcloud", GCLOUD)
    stand_in("bin/sky", SKY)
    stand_in("bin/srun", "os.execv(sys.argv[2], sys.argv[2:])")
    for name in ("scontrol", "git"):
        stand_in(f"bin/{name}")
    return tmp_path


def bash(home, *words, cwd=None, **variables):
    environment = {"PATH": f"{home / 'bin'}:{os.environ['PATH']}", "HOME": str(home), **variables}
    return subprocess.run(["bash", *words], cwd=cwd or home, env=environment, capture_output=True, text=True)


def calls(home, name):
    path = home / f"{name}.calls"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def sky_script(name):
    return textwrap.dedent((LAUNCH / "sky.yaml").read_text().partition(f"{name}: |\n")[2].partition("\n\n")[0])


def test_a_tpu_vm_is_created_set_up_run_and_deleted(home):
    def tpu(*words):
        done = bash(home, LAUNCH / "tpu_vm.sh", "pod", "europe-west4-a", *words)
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert "Billed: every chip of v6e-16" in tpu("create", "v6e-16", "v2-alpha-tpuv6e", "--spot")
    for action in (["setup"], AWKWARD, ["logs"], ["stop"], ["delete"]):
        tpu(*action)
    sent = calls(home, "gcloud")
    assert [words[3] for words in sent] == ["create", "scp", "ssh", "scp", "ssh", "ssh", "ssh", "delete"]
    assert sent[0][4:-1] == ["pod", "--accelerator-type=v6e-16", "--version=v2-alpha-tpuv6e", "--spot"]
    assert all(words[-1] == "--zone=europe-west4-a" for words in sent)
    assert all("--worker=all" in words for words in sent[1:-1])
    deadline = time.monotonic() + 60
    while not calls(home, "cil") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert calls(home, "cil") == [[*AWKWARD, "--distributed"]]
    assert not (home / "x").exists()


@pytest.mark.parametrize(
    ("accelerators", "nodes", "added"),
    [
        ("tpu-v6e-16", "1", "--distributed"),
        ("H100:8", "1", ""),
        ("H100:8", "2", "--coordinator first:8476 --processes 2 --process-id 1"),
    ],
)
def test_the_skypilot_task_gets_the_arguments_as_typed(home, accelerators, nodes, added):
    assert f"Billed: {nodes} x {accelerators}" in bash(home, LAUNCH / "sky.sh", accelerators, nodes, *AWKWARD).stderr
    (words,) = calls(home, "sky")
    assert words[:7] == ["jobs", "launch", "launch/sky.yaml", "--gpus", accelerators, "--num-nodes", nodes]
    variables = dict(word.split("=", 1) for word in words[8::2])
    bash(
        home,
        "-c",
        sky_script("run"),
        SKYPILOT_NUM_NODES=nodes,
        SKYPILOT_NODE_IPS="first\nsecond",
        SKYPILOT_NODE_RANK="1",
        **variables,
    )
    assert calls(home, "cil") == [AWKWARD + added.split()]


@pytest.mark.parametrize(("status", "requeued"), [(0, []), (2, []), (143, [["requeue", "7"]])])
def test_slurm_requeues_only_a_run_that_saved_on_sigterm(home, status, requeued):
    assert bash(home, LAUNCH / "slurm.sbatch", *AWKWARD, STATUS=str(status), SLURM_JOB_ID="7").returncode == status
    assert (calls(home, "cil"), calls(home, "scontrol")) == ([AWKWARD], requeued)


@pytest.mark.parametrize(
    ("script", "words", "tool"),
    [("tpu_vm.sh", ["pod", "zone"], "gcloud"), ("sky.sh", ["L4:1", "1"], "sky"), ("slurm.sbatch", [], "srun")],
)
def test_a_dry_run_prints_the_command_and_calls_nothing(home, script, words, tool):
    done = bash(home, LAUNCH / script, "--dry-run", *words, "run", "uahr/demo", "--workdir=gs://b/run")
    assert (done.returncode, shlex.split(done.stdout)[0]) == (0, tool)
    assert "Billed" in done.stderr
    assert not list(home.glob("*.calls"))


@pytest.mark.parametrize("words", [["tpu_vm.sh", "pod", "zone"], ["sky.sh", "L4:1", "1"]])
def test_a_workdir_that_a_preemption_would_lose_is_refused(home, words):
    done = bash(
        home, LAUNCH / words[0], *words[1:], "run", "uahr/demo", "--workdir", "runs", "--config.data.dir", "gs://b"
    )
    assert (done.returncode, "--workdir gs://" in done.stderr) == (2, True)
    assert not list(home.glob("*.calls"))


@pytest.mark.parametrize("words", [["sky.sh", "L4:1", "1"], ["slurm.sbatch"]])
def test_a_script_that_restarts_a_run_refuses_to_overwrite_it(home, words):
    result = bash(home, LAUNCH / words[0], *words[1:], "run", "uahr/demo", "--workdir=gs://b/r", "--overwrite")
    assert (result.returncode, "--overwrite would erase" in result.stderr) == (2, True)


def test_skypilots_setup_needs_no_execute_bit(home):
    (home / "launch").mkdir()
    (home / "launch/install.sh").write_text('echo "$@"')
    assert bash(home, "-c", sky_script("setup"), CIL_EXTRA="tpu").stdout == f"tpu {home}/cil-venv\n"


@pytest.mark.parametrize("words", [["tpu_vm.sh", "pod", "zone"], ["sky.sh", "L4:1", "1"]])
def test_the_users_own_files_reach_the_machines_and_no_others(home, words, tmp_path_factory):
    shipped = ["my sweeps/grid.py", "my sweeps/beside.py", "my sweeps/pack/__init__.py", "my sweeps/pack/deep/loss.py"]
    shipped += ["configs/mine.py", "methods/new.py", "tree.json", "more/asked.txt"]
    kept = ["my sweeps/key.json", "my sweeps/venv/other.py", "unnamed.py"]
    laptop = tmp_path_factory.mktemp("laptop")
    for name in shipped + kept:
        (laptop / name).parent.mkdir(parents=True, exist_ok=True)
        (laptop / name).write_text(name)
    typed = ["sweep", "my sweeps/grid.py", "--base", "configs/mine.py:new", "--import=methods/new.py"]
    typed += ["--config.data.hierarchy=tree.json", "--workdir=gs://b/r"]
    done = bash(home, LAUNCH / words[0], *words[1:], *typed, cwd=laptop, CIL_SHIP="more")
    assert (done.returncode, "Shipping: configs/mine.py" in done.stderr) == (0, True)
    if words[0] == "sky.sh":
        variables = dict(word.split("=", 1) for word in calls(home, "sky")[0][8::2])
        bash(home, "-c", sky_script("run"), SKYPILOT_NUM_NODES="1", **variables)
    assert [(home / name).read_text() for name in shipped] == shipped
    assert not [name for name in kept if (home / name).exists()]


def test_a_file_that_cannot_keep_its_path_is_refused_before_anything_is_billed(home):
    (home / "mine.py").touch()
    done = bash(home, LAUNCH / "sky.sh", "L4:1", "1", "run", home / "mine.py", "--workdir=gs://b/r")
    assert (done.returncode, f"cannot ship {home}/mine.py" in done.stderr, calls(home, "sky")) == (2, True, [])
