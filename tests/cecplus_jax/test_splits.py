import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cecplus_jax import splits
from cil_jax import InputError
from cil_jax.data.dataset import Split

LABELS = np.arange(16) % 4
SESSIONS = [range(2), range(2, 4)]


def read(folder, text):
    (folder / "session_1.txt").write_text("0\n1\n4\n5\n8\n9\n12\n13\n")
    if text is not None:
        (folder / "session_2.txt").write_bytes(text.encode())
    return splits.read("any", str(folder), Split(None, LABELS), SESSIONS, 2)


@pytest.mark.parametrize("text", ["2\n6\n15\n3", "\ufeff2\r\n6\r\n15\r\n3\r\n", "\n 2 \n6\t\n\n15\r3\n\n"])
def test_a_file_gives_its_rows_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text)[1].tolist() == [2, 6, 15, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2\n6\n15\n4", "line 4: row 4 has label 0, but this session has labels 2 to 3"),
        ("2\n6\n15", "1 rows with label 3, not 2"),
        ("2\n6\n10\n3", "3 rows with label 2"),
        ("2\n2\n15\n3", "row 2 is also on line 1"),
        ("2\n6\n16\n3", "'16' is not a row number below 16"),
        ("2\n6\n-1\n3", "'-1' is not a row number"),
        ("", "0 rows with label 2"),
        (None, "No such file"),
    ],
)
def test_a_wrong_file_is_named_with_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"session_2.txt.*{cause}"):
        read(tmp_path, text)


@given(st.integers(0, 1000), st.integers(1, 4))
def test_a_draw_is_seeded_and_has_distinct_shots_of_each_class(seed, shots):
    base, new = splits.draw(LABELS, SESSIONS, shots, seed)
    assert base.tolist() == [0, 1, 4, 5, 8, 9, 12, 13]
    assert LABELS[new].tolist() == [2] * shots + [3] * shots
    assert len(set(new)) == len(new)
    np.testing.assert_array_equal(new, splits.draw(LABELS, SESSIONS, shots, seed)[1])


def test_draws_differ():
    assert len({tuple(splits.draw(LABELS, SESSIONS, 2, seed)[1]) for seed in range(10)}) > 5
