"""Tables and lists that give paths, in the forms that people save them."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vidjax import UserError
from vidjax.data import Data
from vidjax.data.sources import open_dataset

CLEAN = (
    "path,label,start,end,split\nclips/a 1.mp4,café,1.5,4,train\nclips/b.mp4,run,,,train\n"
    "clips/c.mp4,run,62,63.25,val\n"
)
EXPECTED = {
    "train": [("clips/a 1.mp4", ("café",), 1.5, 4), ("clips/b.mp4", ("run",), None, None)],
    "val": [("clips/c.mp4", ("run",), 62, 63.25)],
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("annotated")
    (root / "clips").mkdir()
    for name in ("a 1.mp4", "b.mp4", "c.mp4"):
        (root / "clips" / name).touch()
    return root


@pytest.fixture
def read(root, tmp_path):
    def read(content, name="data.csv", location=None, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return contents(
            open_dataset(Data(str(location or tmp_path / name), **{"root": str(root)} | options), "video"),
            root,
        )

    return read


def contents(dataset, root):
    return {
        split: [(item.path.removeprefix(f"{root}/"), item.labels, item.start, item.end) for item in examples]
        for split, examples in dataset.splits.items()
    }


def labels(splits):
    return [row[1] for rows in splits.values() for row in rows]


SAVED_FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5").replace("63.25", "63,25"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted": "".join(
        ",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.splitlines()
    ),
    "padded": CLEAN.replace(",", " , "),
    "other header": CLEAN.replace("path,label,start,end,split", " File Name,LABEL,Start Time,End (s),Split "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title rows": 'My clips, as of May\n"Exported"\n\n' + CLEAN,
    "backslashes": CLEAN.replace("clips/", ".\\clips\\"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "index column": "".join(f"{index or ''},{line}\n" for index, line in enumerate(CLEAN.splitlines())),
    "clock times": CLEAN.replace("62,63.25", "01:02,0:01:03.25"),
    "durations": CLEAN.replace("end,", "duration,").replace("1.5,4", "1.5,2.5").replace("63.25", "1.25"),
    "split spellings": CLEAN.replace("train", "Training").replace("val\n", "validation\n"),
    "joined files": CLEAN.replace("clips/c", "path,label,start,end,split\nclips/c"),
    "a repeated row": CLEAN + CLEAN.splitlines()[2],
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_table_as_people_save_it(read, form):
    assert read(SAVED_FORMS[form]) == EXPECTED


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.text("ab ,\"'é=#\\", min_size=1).map(lambda text: f"x{' '.join(text.split())}x"),
        min_size=3,
        max_size=3,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_label_that_csv_writes_comes_back(root, names, delimiter, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(
        [("label", "path"), *zip(names, ("clips/a 1.mp4", "clips/b.mp4", "clips/c.mp4"), strict=True)]
    )
    (root / "written.csv").write_bytes(text.getvalue().encode())
    assert labels(contents(open_dataset(Data(str(root / "written.csv")), "video"), root)) == [
        (name,) for name in names
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b.mp4,run", "b.mp4,", r"data.csv:3: the label is missing"),
        ("b.mp4,run", "b.mp4,NaN", r"data.csv:3: the label is missing"),
        ("b.mp4,run", "b.mp4,run, fast", r"data.csv:3: this row has 6 field"),
        ("b.mp4,run,", "b.mp4,", r"data.csv:3: this row has 4 field"),
        ("b.mp4,run", 'b.mp4,"run', r"data.csv:3: "),
        ("b.mp4,run", "b.mp4,Café", r"differs only in case"),
        ("1.5,4", "4,1.5", r"data.csv:2: the segment ends at 1.5 s"),
        ("1.5,4", "soon,4", r"data.csv:2: start is 'soon'"),
        ("1.5,4", '1,"1,500"', r"data.csv:2: .*decimals or thousands"),
        ("val\n", "holdout\n", r"data.csv:4: the split is 'holdout'"),
        ("start,end", "start_frame,end_frame", r"not a frame number"),
        ("start,end", "start,end_ms", r"the same unit"),
        ("start,end", "label,end", r"the same name"),
        ("clips/", "videos/", r"data.csv:2: .*does not exist.*--data-root"),
        ("path,", "what,", r"several values follow the path"),
    ],
)
def test_a_wrong_table_is_refused_with_its_line(read, old, new, message):
    with pytest.raises(UserError, match=message):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("label", "2;9"),
        ("label", "2 | 9"),
        ("labels", '"2,9"'),
        ("labels", "2 9"),
        ("label", '"[2, 9]"'),
        ("labels", "\"['2', '9']\""),
    ],
)
def test_several_labels(read, column, cell):
    assert labels(read(f"path,{column}\nclips/b.mp4,{cell}\nclips/c.mp4,9.0\n")) == [("2", "9"), ("9",)]


@pytest.mark.parametrize(
    "content",
    [
        "clips/a 1.mp4 7\nclips/b.mp4 0\n",
        "\ufeffMy list\r\n\r\nclips\\a 1.mp4   07 \r\n# note\r\nclips\\b.mp4\t0",
        "clips/a 1.mp4,7\nclips/b.mp4,0\n",
        '"clips/a 1.mp4";"7"\n"clips/b.mp4";"0"\n',
        "clips/a 1.mp4\t7\nclips/b.mp4\t0\n",
        "path label\nclips/a 1.mp4 7\nclips/b.mp4 0\n",
    ],
)
def test_lists_with_no_header(read, content):
    assert read(content, "list.txt") == {
        "all": [("clips/a 1.mp4", ("7",), None, None), ("clips/b.mp4", ("0",), None, None)]
    }


def test_a_missing_label_in_a_list_is_never_zero(read):
    assert labels(read("clips/a 1.mp4\nclips/b.mp4 -1\n")) == [(), ()]
    with pytest.raises(UserError, match=r"data.csv:2: the label is missing"):
        read("clips/b.mp4 1\nclips/c.mp4\n")


def test_a_line_with_another_separator_is_not_taken_for_a_title(read):
    with pytest.raises(UserError, match=r"data.csv:1: this line is not separated like"):
        read("clips/b.mp4 1\nclips/c.mp4,0\n")


@pytest.mark.parametrize("text", ["1,200.5", "1.200,5", "1\xa0200,5", "20:00.5"])
def test_long_times(read, text):
    assert read(f"path;end\nclips/b.mp4;{text}\n")["all"][0][3] == 1200.5


def test_several_numbers_need_a_format(read):
    with pytest.raises(UserError, match="--data-format"):
        read("clips/b.mp4 2 9 14\n")
    assert labels(read("clips/b.mp4 2 9 14\n", format="multi_label")) == [("2", "9", "14")]


@pytest.mark.parametrize(
    ("names", "offset"), [("sit\nstand\n", 1), ("1 sit\r\n2 stand\r\n", 0), ("id,name\n2,stand\n1,sit", 0)]
)
def test_numbers_count_into_a_class_table(read, tmp_path, names, offset):
    (tmp_path / "names.txt").write_bytes(names.encode())
    options = {"classes": str(tmp_path / "names.txt"), "label_offset": offset}
    assert labels(read("clips/b.mp4 2\nclips/c.mp4 1\n", **options)) == [("stand",), ("sit",)]
    with pytest.raises(UserError, match=r"data.csv:2: the label '3' is not in the class table"):
        read("clips/b.mp4 2\nclips/c.mp4 3\n", **options)


def test_a_training_list_brings_its_partners_and_another_stands_alone(read, tmp_path):
    assert list(read("clips/c.mp4 1\n", "k_validation.csv")) == ["val"]
    (tmp_path / "other_test.csv").write_text("clips/c.mp4 1\n")
    (tmp_path / "training_notes.txt").write_text("Went well.\n")
    for location in (None, tmp_path):
        assert {
            split: len(rows)
            for split, rows in read("clips/a 1.mp4 0\nclips/b.mp4 1\n", "k_train.csv", location).items()
        } == {"train": 2, "val": 1}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_hugging_face_metadata_beside_each_split(tmp_path, suffix):
    rows = [
        {"file_name": "x/1.mp4", "label": 0, "text": "a"},
        {"file_name": "x/2.mp4", "label": 3, "text": "b"},
    ]
    for split in ("train", "validation"):
        (tmp_path / split / "x").mkdir(parents=True)
        (tmp_path / split / "x" / "1.mp4").touch()
        file = tmp_path / split / f"metadata.{suffix}"
        if suffix == "parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
        else:
            file.write_text(
                "\n".join(map(json.dumps, rows))
                if suffix == "jsonl"
                else "file_name,label,text\nx/1.mp4,0,a\nx/2.mp4,3,b"
            )
    found = contents(open_dataset(Data(str(tmp_path)), "video"), tmp_path)
    assert found["val"] == [
        ("validation/x/1.mp4", ("0",), None, None),
        ("validation/x/2.mp4", ("3",), None, None),
    ]
    assert open_dataset(Data(str(tmp_path), label_column="text"), "video").class_names == ("a", "b")


def test_the_segments_of_one_file_are_held_out_together(read, root, tmp_path):
    read(
        "path,label,start,end\n"
        + "".join(
            f"clips/{name}.mp4,{'xy'[second % 2]},{second},{second + 1}\n"
            for name in ("b", "c")
            for second in range(6)
        )
    )
    train, validation = open_dataset(
        Data(str(tmp_path / "data.csv"), root=str(root)), "video"
    ).train_and_validation()
    assert len(train) == len(validation) == 6
    assert {item.path for item in train}.isdisjoint(item.path for item in validation)
