import csv
import io
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hji_cli.errors import InputError
from hji_cli.games.obstacle2d import Obstacle2D
from hji_cli.problem.equation import Equation
from hji_cli.storage import points as points_module
from hji_cli.storage.points import PointsFile, read_points
from hji_cli.storage.tables import apart_from, encode_rows

PLAIN = Equation(Obstacle2D(), dtype=torch.float64)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def named(*names):
    game = Obstacle2D()
    game.state_names = list(names)
    return Equation(game, dtype=torch.float64)


def read(content, equation=PLAIN, reader=read_points):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "points.csv")
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(path, equation)


def table(content, equation=PLAIN):
    points = read(content, equation)
    return torch.cat([points.t[:, None], points.x], 1).tolist()


def only_chunk(path, equation):
    (chunk,) = PointsFile(path, equation).chunks()
    return chunk


@pytest.mark.parametrize(
    "content",
    [
        "t,x0,x1\n0.5,-1.25,2\n",
        "\ufefft,x0,x1\r\n0.5,-1.25,2\r\n",
        "t,x0,x1\r0.5,-1.25,2",
        "sep=;\nt;x0;x1\n0,5;-1,25;2\n;;\n",
        't,x0,x1\n"0,5","-1,25",2\n',
        "X_1\t Time \tx 0\n2\t0.5\t−1.25\n",
        "Values of t, x0, and x1 for run 3\n\nt,x0,x1,\n\n5e-1, -1.25 ,+2.0,\n",
        "# t x0 x1\n0.5   -1.25  2\n",
        "# t,x0,x1\n0.5,-1.25,2\n",
        "t,x0,x1,note\n0.5,-1.25,2\n",
        "t,x0,x1,note\n0.5,-1.25,2,café\n".encode("cp1252"),
    ],
)
def test_the_forms_that_people_save_give_the_same_numbers(content):
    assert table(content) == [[0.5, -1.25, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("t,x0,x1\n0,0,0\n\n0,,0\n", "line 4: x0 is empty"),
        ("t,x0,x1\n0,0\n", "line 2: x1 is empty"),
        ("title\nt,x0,x1\n0,NaN,0\n", "line 3: x0 is 'NaN'"),
        ("t,x0,x1\n0,0,#DIV/0!\n", "line 2: x1 is '#DIV/0!'"),
        ("t,x0,x1,reference\n0,0,0,\n", "line 2: reference is empty"),
        ('t,x0,x1,note\n0,0,0,"two\nlines"\n1.5,0,0,\n', r"line 4: t is 1.5, outside \[0, 1\]"),
        ("t,x0,x1\n-0.01,0,0\n", "line 2: t is -0.01"),
        ("t,x0\n0,0\n", "line 1: no column x1"),
        ("x0,x1\n0,0\n", "line 1: no column t"),
        ("t,x0,x1,x0\n0,0,0,1\n", "2 columns are called x0"),
        ("T,time,x0,x1\n1,0,0,0\n", "'T' and 'time', which is ambiguous"),
        ("t,x0,x1,x2\n0,0,0,0\n", "last state is x1"),
        ("t,x0,x1\n0,5,0,25,1\n", "line 2: 5 cells under a header of 3"),
        ('t,x0,x1,note\n0,0,0,"open\n0,1,1,b\n', "line 2: a quoted cell"),
        ("t;x0;x1\n0;0,5;0\n0;1.234;0\n", "line 3 has 1.234; keep to one decimal mark"),
        ("t\tx0\tx1\n0\t1,234\t0\n", "ambiguous; write 1.234 or 1234"),
        ("t;x0;x1\n0;1.234,5;0\n", "line 2: x0 is '1.234,5'"),
        ("t,x0,x1\n\n", "no points"),
        ("0,0,0\n", "no header"),
        ("", "no header"),
        ("t,x0,x1\n0,0,0\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_what_is_no_file_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "missing.csv"):
        with pytest.raises(InputError, match=path.name):
            read_points(path, PLAIN)


@pytest.mark.parametrize(
    ("names", "header"),
    [
        (("position", "air speed"), "Air_Speed,t,POSITION"),
        (("position", "speed"), "x1,t,x0"),
        (("v", "V"), "V,t,v"),
        (("p", "T"), "T,t,p"),
        (("x1", "x2"), "x2,t,x1"),
    ],
)
def test_columns_may_carry_the_states_names(names, header):
    assert table(f"{header}\n2,0,1\n", named(*names)) == [[0, 1, 2]]


def test_rows_keep_their_order_and_lines_across_chunks(monkeypatch):
    monkeypatch.setattr(points_module, "CHUNK_CELLS", 9)
    content = "t,x0,x1\n" + "".join(f"0,{i},0\n" for i in range(10))
    assert read(content).x[:, 0].tolist() == list(range(10))
    with pytest.raises(InputError, match="line 12"):
        read(content + "0,?,0\n")


def test_our_columns_make_way_for_the_users():
    assert apart_from([" Value", "value_2", "a1"], ["value", "a0"]) == ["value_3", "a0"]


numbers = st.floats(-1e3, 1e3, exclude_min=True, exclude_max=True)
texts = st.text(
    st.characters(exclude_categories=["Cs"]) | st.sampled_from('%",;\t\r\n '), max_size=9
)


@seeded
@given(
    rows=st.lists(st.tuples(st.floats(0, 1), numbers, numbers, texts), min_size=1, max_size=6),
    order=st.permutations(range(4)),
    dialect=st.sampled_from([",.", ";,", ";.", "\t."]),
    start=st.sampled_from(["", "\ufeff", "Run 7, second try\r\n\r\n"]),
    spelling=st.sampled_from([str, str.upper, " {} ".format]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_spreadsheet_gives_its_numbers_and_keeps_its_text(
    rows, order, dialect, start, spelling, quoting
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=dialect[0], quoting=quoting)
    writer.writerow(spelling(["t", "x0", "x1", "note"][i]) for i in order)
    for *point, note in rows:
        cells = [*(repr(number).replace(".", dialect[1]) for number in point), note]
        writer.writerows([[cells[i] for i in order], []])
    chunk = read(start + text.getvalue(), reader=only_chunk)
    assert chunk.t.tolist() == [row[0] for row in rows]
    assert chunk.x.tolist() == [list(row[1:3]) for row in rows]
    written = encode_rows(chunk.rows, torch.full((len(rows), 1), 0.5)).decode()
    again = list(csv.reader(io.StringIO(written, newline="")))
    assert [(row[order.index(3)], row[4]) for row in again] == [(row[3], "0.5") for row in rows]


@seeded
@given(
    st.sampled_from([b"", b"t,x0,x1\n", b"t;x0;x1\n0;0;0\n"]), st.binary() | texts.map(str.encode)
)
def test_any_bytes_give_finite_points_or_a_one_line_refusal(head, tail):
    try:
        assert read(head + tail).x.isfinite().all()
    except InputError as error:
        assert "\n" not in str(error)
