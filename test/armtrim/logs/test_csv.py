import numpy as np
import pytest

from armtrim import InputError
from armtrim.logs import csv
from armtrim.logs.csv import read_table

SAVED_AS = {
    "plain": "time,x\n0,-1.5\n0.5,2\n",
    "Windows": "\ufefftime,x\r\n0,-1.5\r\n0.5,2",
    "old Mac": "time,x\r0,-1.5\r0.5,2\r",
    "semicolons and decimal commas": "sep=;\ntime;x\n0;-1,5\n0,5;2\n",
    "quoted decimal commas": '"time","x"\n"0","-1,5"\n"0,5","2"\n',
    "tabs": "time\tx\n0\t-1.5\n0.5\t2\n",
    "case and spaces": "Time , X\n0 , \N{MINUS SIGN}1.5\n5E-1 , +2\n",
    "title": "Run 4, left arm\n\ntime,x\n0,-1.5\n0.5,2\n",
    "title that tells the time": "Date;1 May\nTime;14:02\ntime;x\n0;-1.5\n0.5;2\n",
    "numpy.savetxt": "# time,x\n0,-1.5\n0.5,2\n",
    "pandas index": ",x,time\n0,-1.5,0\n1,2,0.5\n",
    "empty rows and columns": "time,x,,\n0,-1.5,,\n,,,\n\n0.5,2,,\n",
    "comments": 'time,x\n####\n0,-1.5\n# paused, "briefly\n0.5,2\n',
    "quoted notes": 'time,"note, if any",x\n0,"a,\nb",-1.5\n0.5,c\u2028d,2\n',
    "commas in a name": "time;a, b, c, d;x\n0;;-1.5\n0.5;;2\n",
}


def read(folder, text):
    (folder / "t.csv").write_bytes(text.encode())
    return read_table(folder / "t.csv", "time", {"time", "x"}.__contains__)


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    columns = read(tmp_path, SAVED_AS[form]).columns
    assert {k: v.tolist() for k, v in columns.items()} == {"time": [0, 0.5], "x": [-1.5, 2]}


@pytest.mark.parametrize("cell", ["", "NaN", "NA", "#N/A", "null"])
def test_an_empty_cell_is_nan(tmp_path, cell):
    assert np.isnan(read(tmp_path, f"x,time\n{cell},0\n").columns["x"]).tolist() == [True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", ": is empty"),
        ("0,1\n1,2\n", ": has no header with a 'time' column.*--columns"),
        ("time,x\n", ":1: has a header but no rows"),
        ("title\ntime,x,X\n0,1,2\n", ":2: column 'x' appears twice"),
        ("time,x\n0,1\n\n1", ":4: has 1 cells for 2 columns"),
        ("time,x\n0,5,1,5\n", ":2: has 4 cells for 2 columns"),
        ("title\ntime,x\n0,1\n1,2 rad\n", ":4: 'x' is not a number: '2 rad'"),
        ('time,x\n0,"1,234"\n', ":2: 'x' is not a number: '1,234'"),
        ("time;x\n0;1.234,5\n", ":2: 'x' is not a number"),
        ("time,x\n#REF!,1\n1,2\n", ":2: 'time' is not a number: '#REF!'"),
        ("time,x\n#####,1\n1,2\n", ":2: 'time' is not a number"),
        ('time,x,note\n0,1,"open\n1,2,\n2,3,\n', ":2: .*quote"),
    ],
)
def test_a_broken_table_is_refused_with_its_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"t.csv{message}"):
        read(tmp_path, text)


def test_an_oversized_table_is_refused(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(csv.MAX_CSV_BYTES + 1)
    with pytest.raises(InputError, match="limit of 4096 MB"):
        read_table(tmp_path / "t.csv", "time", bool)
