import pytest

from benchmarks import rows

CALLS = ["pretrain_224", "features", "views", "episode", "cached_episode", "scores"]


def test_a_stage_is_its_calls_times_their_counts_plus_compilation():
    figures = {"seconds": 0.01, "compile_s": 1.0, "peak_gb": 1.0}
    measured = {call: dict.fromkeys(("ours", "usual", "tuned"), figures) for call in CALLS}
    made = {row["name"]: row for row in rows.rows(measured, {"cecplus_total": 7.0})}
    assert "uahr_total" not in made
    assert made["pirl"]["ours_s"] == made["pirl"]["cached_s"] == pytest.approx(0.01 * (240_000 + 10_000) + 2)
    assert made["pirl"]["tuned_s"] == pytest.approx(0.01 * 10_000 + 1)
    assert made["cecplus_total"]["usual_s"] == pytest.approx(0.01 * (46_900 + 30_200 + 10_000 + 2 * 72_000) + 4)
    assert (made["cecplus_total"]["ours_s"], made["cecplus_total"]["scaled"]) == (7, ["usual", "tuned", "cached"])


def test_the_peers_are_charged_only_for_the_epochs_that_a_real_run_took():
    whole, half = (rows.counts("tuned", epochs)["uahr_total"] for epochs in ((), [140] + [70] * 21))
    assert (whole["uahr_first_step"], whole["uahr_step"]) == (2 * half["uahr_first_step"], 2 * half["uahr_step"])
