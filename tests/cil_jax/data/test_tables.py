import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cil_jax import InputError
from cil_jax.data import parent_files, tables

COLUMNS = (("path", "file"), ("label", "class"))
CELLS = st.text("ab,;\t\"'=- é猫", min_size=1, max_size=6).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(CELLS, CELLS), max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_cells_come_back_however_they_were_saved(tmp_path_factory, rows, delimiter, encoding, ending):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending)
    writer.writerows([["Photos, May"], [], ["No.", "Class", "File"]])
    writer.writerows([number, *map(tables.as_cell, row[::-1])] for number, row in enumerate(rows))
    (path := tmp_path_factory.mktemp("table") / "labels.csv").write_bytes(text.getvalue().encode(encoding))
    assert [tuple(cells) for _, cells in tables.read(path, *COLUMNS)] == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"a.png,cat\n", "needs a row of headings"),
        (b"path,label,class\n", "both the columns 'label' and 'class'"),
        (b"path,label\na.png,cat, black\n", "line 2 has more cells"),
        (b'path,label\n"a.png,cat\nb.png,dog\n', "quotation marks"),
        (b"path,label\na.png,caf\xe9\n", "save it as UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        tables.read(tmp_path / "labels.csv", *COLUMNS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"dog": ["pug"], "toy": ["pug"]}', "under both"), ('{"dog": {"pug": []}}', "name belongs"), ("{}", "states no")],
)
def test_an_ambiguous_hierarchy_is_refused(tmp_path, text, cause):
    (tmp_path / "tree.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        parent_files.read(tmp_path / "tree.json")
