"""What a table's columns and cells mean: segments, frames, groups, labels and ids."""

import csv
import datetime
import io
import json
import logging
import random
from fractions import Fraction

import av
import numpy as np
import openpyxl
import pytest

from vidjax import UserError
from vidjax.data import Data, MediaError
from vidjax.data.sources import open_dataset
from vidjax.data.sources.cells import parse_number
from vidjax.data.sources.columns import find_columns
from vidjax.data.sources.tables import read_table
from vidjax.data.storage import FrameFolder


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        (tmp_path / f"{name}.mp4").touch()

    def read(content, name="data.csv", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_dataset(Data(name, **options), "video").training_examples

    return read


def spans(examples):
    return [(example.start, example.end) for example in examples]


def labels(examples):
    return [example.labels for example in examples]


ENDS = [
    *("StartTime,EndTime", "startTime,endTime", "starttime,stoptime", "onset,offset", "from,to"),
    *("t_start,t_end", "clip_start,clip_end", "segment_start,segment_end", "start,finish", "tmin,tmax"),
    *(
        "Begin Time (s),End Time (s)",
        "From (s),To (s)",
        "start_offset,end_offset",
        "Start (mm:ss),End (mm:ss)",
    ),
]


@pytest.mark.parametrize(
    ("header", "values"),
    [
        *((header, "0.5,2") for header in ENDS),
        *((header, "0.5,1.5") for header in ("start,length", "start,duration_sec", "offset,duration")),
        ("start_ms,EndMs", "500,2000"),
        ("start_s,duration_ms", "0.5,1500"),
        ("start_frame,stop_frame,start,end,duration", "12,50,0.5,2,99"),
    ],
)
def test_segment_columns(read, header, values):
    assert spans(read(f"path,label,{header}\na.mp4,x,{values}\n")) == [(0.5, 2)]


@pytest.mark.parametrize(
    ("header", "values", "message"),
    [
        ("t1,t2", "1,2", "'t1' looks like a time"),
        ("timestamp", "1.5", "'timestamp' looks like a time"),
        ("segment", '"[1, 2]"', "'segment' looks like a time"),
        ("start,offset", "1,2", "'offset' looks like a time"),
        ("start_sample,end_sample", "1,2", "'start_sample' looks like a time"),
        ("Anfang,Ende", "0:01,0:02", "'Anfang' looks like a time"),
        ("clip_start,action_start", "1,2", "either 'clip_start' or 'action_start'"),
        ("start_index,end_index", "1,2", "'start_index' looks like a time"),
        ("start,end", ",2", "an end but no start"),
        ("start,end", "1,NaN", "end is 'NaN'"),
        ("start_frame,duration", "1,2", "same unit"),
        ("StartFrame,EndFrame", "0.5,1", "data.csv:2: .*not a frame number"),
    ],
)
def test_a_time_that_is_not_understood_is_refused(read, header, values, message):
    with pytest.raises(UserError, match=message):
        read(f"path,label,{header}\na.mp4,x,{values}\n")


def test_flags_name_the_columns(read):
    text = "Datei,Klasse,t1,t2,Teil\na.mp4,x,500,2000,train\n"
    names = {"path_column": "Datei", "label_column": "Klasse", "split_column": "Teil"}
    examples = read(text, **names, start_column="t1", end_column="t2", time_unit="milliseconds")
    assert (labels(examples), spans(examples)) == ([("x",)], [(0.5, 2)])
    assert spans(read(text, **names, ignore_columns="t1,t2")) == [(None, None)]
    with pytest.raises(UserError, match="no header, so --data-group-column cannot"):
        read("a.mp4 0\n", group_column="subject")


def test_unused_columns_are_named_once(read, caplog):
    text = ",path,label,Duration,timestamp,time_of_day,num_frames\n0,a.mp4,x,9.5,2024-05-01 10:00,night,90\n"
    read(text)
    caplog.clear()
    with caplog.at_level(logging.INFO, "vidjax"):
        assert spans(read(None, ".")) == [(None, None)]
    assert caplog.text.count("not used: Duration, timestamp, time_of_day, num_frames.") == 1


def write_uneven_video(path, milliseconds):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", width=16, height=16, pix_fmt="yuv420p")
        stream.cctx.time_base = Fraction(1, 1000)
        for time in milliseconds:
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            frame.pts = time
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def test_frames_are_timed_by_each_video_when_it_is_first_needed(read, tmp_path):
    write_uneven_video(tmp_path / "even.mkv", [0, 40, 80, 120, 160])
    text = "path,label,StartFrame,EndFrame\nuneven.mkv,x,1,2\neven.mkv,x,1,2\neven.mkv,x,7,9\na.mp4,x,0,1\n"
    examples = read(text)
    write_uneven_video(tmp_path / "uneven.mkv", [0, 100, 150, 900, 1000])  # Opening has not looked at it.
    assert examples[0].end == pytest.approx(0.9)
    np.testing.assert_allclose(spans(examples)[:2], [(0.1, 0.9), (0.04, 0.12)])
    for broken in examples[2:]:
        with pytest.raises(MediaError, match="a segment starts at"):
            broken.span(0.15)
    np.testing.assert_allclose(spans(read("path,start_frame,length\nuneven.mkv,1,2\n")), [(0.1, 0.9)])


def test_frames_cut_a_folder_of_frames(read, tmp_path):
    (tmp_path / "clip").mkdir()
    (example,) = read("path,label,first_frame,last_frame\nclip,x,10,19\n")
    assert example.storage == FrameFolder(10, 10)


def test_groups(read):
    text = "path,label,group,Subject\na.mp4,x,07,ann\nb.mp4,x,7.0,bo\n"
    assert [example.group for example in read(text)] == ["7", "7"]
    assert [example.group for example in read(text, group_column="subject")] == ["ann", "bo"]
    with pytest.raises(UserError, match=r"data.csv:3: group is empty"):
        read(text.replace("7.0", ""))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["[1, 0, 0]", "[0, 1, 1]"], [("0",), ("1", "2")]),
        (["[0. 1.]", "[1. 0.]"], [("1",), ("0",)]),
        (["[False, True, False]", "0;0;1"], [("1",), ("2",)]),
        (["[0, 1]", "[1]"], [("0", "1"), ("1",)]),
        (["[2 9]", "[3]"], [("2", "9"), ("3",)]),
        (["['sit down' 'run']", "[sit down, run]"], [("sit down", "run")] * 2),
        (["(2,)", "{2, 9}"], [("2",), ("2", "9")]),
        (["tensor(3)", "[np.int64(2), np.int64(9)]"], [("3",), ("2", "9")]),
        (["1.2E+01", "sit\xa0down"], [("12",), ("sit down",)]),
        (["0,", "(none)"], [("0",), ("(none)",)]),
    ],
)
def test_label_cells(read, cells, expected):
    assert labels(read(f'path,label\na.mp4,"{cells[0]}"\nb.mp4,"{cells[1]}"\n')) == expected


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        *(
            (cell, "is a decimal number, not a class")
            for cell in ("0.73", "-1.5", "1e-3", "0,7", "[0.2, 0.8]")
        ),
        *((cell, "neither one number nor") for cell in ("2 9", "[2")),
        ("[[1], [2]]", "not a plain list"),
        ("#REF!", "not a class"),
        ("[1, 0]", "not a one-hot row of 3"),
    ],
)
def test_cells_that_are_no_class(read, cell, message):
    with pytest.raises(UserError, match=f"data.csv:3: .*{message}"):
        read(f'path,label\na.mp4,"[1, 0, 0]"\nb.mp4,"{cell}"\n')


def test_a_class_file_names_one_hot_places_and_decimal_classes(read, tmp_path):
    (tmp_path / "names.csv").write_text("id,name\n1,0.5\n2,run\n3,sit\n")
    assert labels(read('path,label\na.mp4,"[0, 1, 0]"\n', classes="names.csv")) == [("run",)]
    assert labels(read("path,label\na.mp4,0.5\n", classes="names.csv")) == [("0.5",)]


def test_columns_of_numbers_can_be_asked_for(tmp_path):
    (tmp_path / "data.csv").write_text("path;label;Valence;time\na.mp4;x;-0,5;2\n")
    table = read_table(tmp_path / "data.csv", lambda columns: "path" in columns)
    ((where, cells),) = records = list(table.records)
    columns = find_columns(table, records, Data("."), targets=["Valence", "time"])
    assert [parse_number(where, name, cells[name]) for name in columns.targets] == [-0.5, 2]
    assert columns.unused == ["label"]


def test_lists(read):
    assert labels(read("a.mp4 0,\nb.mp4 1,\n")) == [("0",), ("1",)]
    assert labels(read("a.mp4 [2 9]\nb.mp4 level 2\n")) == [("2", "9"), ("level 2",)]
    assert labels(read("a.mp4,video\nb.mp4,image\n")) == [("video",), ("image",)]
    assert spans(read("path label start end\na.mp4 run 0.5 2\n")) == [(0.5, 2)]
    for line in ("a.mp4 run 0.5 2", "a.mp4 3 run", "a.mp4 run train"):
        with pytest.raises(UserError, match="several values follow"):
            read(line)
    with pytest.raises(UserError, match="not a class"):
        read("a.mp4 0.73\n")


@pytest.mark.parametrize("column", ["start", "end", "split", "group", "path"])
def test_a_list_where_one_value_belongs(read, column):
    with pytest.raises(UserError, match=r"data.jsonl:1: .*must be one value"):
        read(json.dumps({"path": "a.mp4", "label": "x", column: [0, 1]}), "data.jsonl")


@pytest.mark.parametrize(
    "text",
    [
        "101 x\nv.2 y\n",
        "101.0,x\nv.2,y\n",
        "video_id,label\n101,x\nv.2,y\n",
        "path,label\n101,x\nmore/v.2,y\n",
    ],
)
def test_ids_without_suffixes(read, tmp_path, text):
    (tmp_path / "more").mkdir()
    for name in ("101.mp4", "101.jpg", "more/v.2.webm"):
        (tmp_path / name).touch()
    found = [(example.path, example.labels) for example in read(text)]
    assert found == [("101.mp4", ("x",)), ("more/v.2.webm", ("y",))]
    (tmp_path / "101.avi").touch()
    with pytest.raises(UserError, match=r"101 could be 101.avi or 101.mp4"):
        read(text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results.csv", "path,label,prediction,score\ncat/0.mp4,wrong,dog,0.5\n"),
        ("labels.txt", "0 cat\n1 dog\n"),
        ("classes.csv", "name,label\ncat,0\ndog,1\n"),
        ("people.csv", "id,name\n7,Ann\n"),
    ],
)
def test_what_is_not_a_folders_annotations(tmp_path, name, text):
    for file in ("cat/0.mp4", "cat/1.mp4", "dog/2.mp4"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    (tmp_path / name).write_text(text)
    assert labels(open_dataset(tmp_path, "video").training_examples) == [("cat",), ("cat",), ("dog",)]


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "跑步"), ("shift_jis", "走る"), ("cp1251", "шлюз")])
def test_encodings(read, caplog, encoding, name):
    content = f"path,label\na.mp4,{name}\n".encode(encoding)
    assert labels(read(content, f"{encoding}.csv", encoding=encoding)) == [(name,)]
    assert "not Unicode" not in caplog.text
    read(None, f"{encoding}.csv")
    assert caplog.text.count("is not Unicode, and is read as") == 1
    with pytest.raises(UserError, match=r"csv:2: this is not ascii"):
        read(None, f"{encoding}.csv", encoding="ascii")


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def test_workbooks(read):
    rows = [["Clips"], [], ["path", "label", "start", "end"], ["a.mp4", 3, 1.5, datetime.time(0, 1, 2)]]
    examples = read(workbook([["Notes"]], rows), "data.xlsx")
    assert (labels(examples), spans(examples)) == ([("3",)], [(1.5, 62)])
    assert labels(read(workbook([["a.mp4", "run"]]), "data.xlsx")) == [("run",)]
    for content, message in [
        (workbook(rows, rows), "several sheets"),
        (workbook([["path", "end"], ["a.mp4", "=1+1"]]), "row 2: end is '#NOT CALCULATED'"),
        (b"path\na.mp4", "not a readable Excel"),
    ]:
        with pytest.raises(UserError, match=message):
            read(content, "data.xlsx")


@pytest.mark.parametrize("seed", range(120))
def test_a_table_in_a_random_layout_reads_back(read, seed):
    rng = random.Random(seed)
    names = rng.choice([["0", "7", "12"], ["sit down", "café", "a, b", "level 2", "video", 'say "hi"']])
    rows = [
        (
            f"{rng.choice('abc')}.mp4",
            tuple(rng.sample(names, rng.choice([1, 1, 2]))),
            second + 0.5,
            second + 2,
        )
        for second in range(rng.randint(1, 6))
    ]
    header = [
        rng.choice(["path", "File Name", "FileName", "video_id"]),
        rng.choice(["label", "Class", "className", "category"]),
        *rng.choice(ENDS).split(","),
        "notes",
    ]
    write_labels = rng.choice([";".join, lambda each: str(list(each)), json.dumps])
    suffix = rng.choice(["", ".mp4"])
    grid = [
        header,
        *([path[0] + suffix, write_labels(each), start, end, "ok"] for path, each, start, end in rows),
    ]
    order = rng.sample(range(5), 5)
    grid = [[row[index] for index in order] for row in grid]
    titles = rng.choice([[], [["Video"], []], [["My clips, as of May"]]])

    form = rng.choice(["csv", "csv", "csv", "xlsx", "json", "jsonl"])
    objects = [dict(zip(grid[0], row, strict=True)) for row in grid[1:]]
    if form == "xlsx":
        content = workbook(titles + grid)
    elif form == "json":
        content = json.dumps(objects, indent=1)
    elif form == "jsonl":
        content = "\n".join(map(json.dumps, objects))
    else:
        text = io.StringIO()
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        csv.writer(text, delimiter=rng.choice(",;\t"), quoting=quoting).writerows(titles + grid)
        content = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    assert [(each.path, each.labels, each.start, each.end) for each in read(content, f"data.{form}")] == rows
