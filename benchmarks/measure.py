"""Timing one task: a process for each contender, and turns among them so that a machine's drift reaches all alike."""

import multiprocessing
import resource
import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from benchmarks.workload import Timed, Workload

CONTENDERS = ("ours", "usual", "tuned")
ONNX_PEERS = ("onnx", "onnx_int8")
TASKS = (
    "pretrain_32",
    "pretrain_224",
    "features",
    "pirl",
    "sweep",
    "uahr_first_step",
    "uahr_step",
    "uahr_features",
    "frozen",
)

_prepared: dict[str, Timed] = {}


def measure(task: str, workload: Workload) -> dict[str, dict[str, dict[str, float]]]:
    """By timed call and contender: the median `seconds` of one unit, `compile_s`, and the process's `peak_gb`."""
    spawn, results = multiprocessing.get_context("spawn"), defaultdict(dict)
    with ExitStack() as stack:
        names = (*CONTENDERS, *ONNX_PEERS) if task == "frozen" else CONTENDERS
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        starts = {}
        for name, worker in workers.items():
            starts[name] = worker.submit(_start, name, task, workload)
            if not workload.start_together:
                starts[name].result()
        started = {(call, name): found for name, start in starts.items() for call, found in start.result().items()}
        times = defaultdict(list)
        for _ in range(workload.turns):
            for call, name in started:
                times[call, name].append(workers[name].submit(_time, call).result())
        for (call, name), (units, first) in started.items():
            seconds = statistics.median(times[call, name])
            results[call][name] = {
                "seconds": seconds / units,
                "compile_s": max(first - seconds, 0),
                "peak_gb": workers[name].submit(_peak, name).result() / 1e9,
            }
    return results


def in_own_process(function: Any, *arguments: Any) -> Any:
    """A call that leaves nothing behind in this process, such as a hold on the GPU."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        return worker.submit(function, *arguments).result()


def _side(name: str) -> Any:
    return import_module("benchmarks.ours" if name == "ours" else "benchmarks.peers.tasks")


def _start(name: str, task: str, workload: Workload) -> dict[str, tuple[int, float]]:
    """For each timed call, its units and the seconds of its first call, which compiles."""
    _prepared.update(_side(name).prepare(*([] if name == "ours" else [name]), task, workload))
    return {call: (timed.units, _time(call)) for call, timed in _prepared.items()}


def _time(call: str) -> float:
    started = time.perf_counter()
    _prepared[call].call()
    return time.perf_counter() - started


def _peak(name: str) -> int:
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return _side(name).device_peak() or resident
