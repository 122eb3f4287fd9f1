"""What the commands print."""

import json
import sys
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from cil_jax.core.types import Json

# A dry run's columns by heading: a job's key, and how its value is shown.
_SIZES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "Stage": ("stage", str),
    "Job": ("job", str),
    "Steps": ("steps", str),
    "Batch": ("batch", str),
    "Per device": ("batch_per_device", str),
    "GFLOP": ("flops_per_device", lambda flops: f"{flops / 1e9:,.2f}"),
    "GB": ("bytes_per_device", lambda size: f"{size / 1e9:,.2f}"),
}
_COMPILED: dict[str, tuple[str, Callable[[Any], str]]] = {
    "Kernels": ("kernels", str),
    "Collectives": ("collectives", str),
}


def complain(message: str) -> None:
    """One line on standard error."""
    print("cil:", as_text(" ".join(message.splitlines())), file=sys.stderr)


def catalogue(kinds: Mapping[str, Mapping[str, str]]) -> None:
    """The result of `cil_jax.catalogue`."""
    for kind, entries in kinds.items():
        print(f"{kind}:", *(f"  {name:30} {summary}" for name, summary in entries.items()), sep="\n")


def dry_run(plan: Mapping[str, Any], as_json: bool = False) -> None:
    """The result of `cil_jax.dry_run`."""
    if as_json:
        print(json.dumps(plan))
        return
    from cil_jax.report.terminal import print_table

    print(as_text(plan["data"]))
    print(f"{some(plan['stages'], 'stage')}; an encoder of {plan['parameters']:,} parameters")
    columns = _SIZES | (_COMPILED if plan["compiled_for"] else {})
    rows = [["-" if job[key] is None else show(job[key]) for key, show in columns.values()] for job in plan["jobs"]]
    print_table(list(columns), rows)
    if places := [_place(job, place) for job in plan["jobs"] for place in job.get("placement", ())]:
        print_table(["Stage", "Job", "Turn", "Devices", "Run"], places)
    print(f"GFLOP and GB are for one device{'' if plan['compiled_for'] else ', and GB is an estimate'}.")
    if plan["compiled_for"]:
        print(f"Every step compiles for {plan['devices']} x {plan['compiled_for']}.", end=" ")
    else:
        print(f"Every step lowers for {plan['devices']} x {plan['platform']}, and none was compiled.", end=" ")
    print("Later stages reuse the second's programs.")
    if plan["platform"] == "gpu" and not plan["compiled_for"]:
        print("With the extra `cuda` installed, a dry run also compiles them, and needs no GPU for that.")
    for note in plan["notes"]:
        print(as_text(note))


def _place(job: Json, place: Json) -> list[str]:
    (first, *others), devices = place["runs"], place["devices"]
    span = f"{devices[0]}-{devices[-1]}" if len(devices) > 1 else str(devices[0])
    runs = f"{first} and {len(others)} more" if others else first
    return [str(job["stage"]), job["job"], str(place["turn"]), span, as_text(runs)]


def some(count: int, noun: str, plural: str = "s") -> str:
    """A count with its noun."""
    return f"{count:,} {noun}{plural * (count != 1)}"


def as_text(line: str) -> str:
    """A file's name can hold terminal commands, line breaks, and bytes that the terminal's encoding lacks."""
    escaped = "".join(repr(one)[1:-1] if unicodedata.category(one) == "Cc" else one for one in line)
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)
