"""Class files, in the layouts that people write them."""

import csv
import io
import json
import random

import openpyxl
import pytest
import yaml

from vidjax import UserError
from vidjax.data import Data
from vidjax.data.sources import open_dataset
from vidjax.data.sources.class_tables import read_class_table


@pytest.fixture
def read(tmp_path):
    def read(text, name="classes.txt", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_class_table(tmp_path / name)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "cat\ndog\n",
        "# classes\ncat\ndog  # barks\n",
        "label\ncat\ndog\n",
        "Classes:\n- cat\n- dog\n",
        "cat, dog",
        'Report\n""\nlabel\ncat\ndog\n',
        "cat\n# A note\ndog\n",
        "Exported\nin May\n\nlabel\ncat\n\ndog\n",
        "class_id,class_name\n0,cat\n1,dog\n",
        '"id","name"\n0,"cat"\n1,"dog"\n',
        ",label\n0,cat\n1,dog\n",
        ",0\n0,cat\n1,dog\n",
        ",id,name\n0,1,dog\n1,0,cat\n",
        "name,id\ncat,0\ndog,1\n",
        "name,label\ndog,1\ncat,0\n",
        "name,count\ncat,40\ndog,7\n",
        "Nummer;Klasse\n0;cat\n1;dog\n",
        "index,mid,display_name\n0,/m/1,cat\n1,/m/2,dog\n",
        "id name\n0 cat\n1 dog\n",
        "dog 1\ncat 0\n",
        "dog\t1\ncat\t0\n",
        "{0: 'cat',\n 1: 'dog'}",
        "['cat', 'dog']",
    ],
)
def test_layouts(read, text):
    assert read(text) == {0: "cat", 1: "dog"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", '{"id2label": {"0": "no", "1": "on"}, "width": 8}'),
        ("c.json", '{"0": ["n01", "no"], "1": ["n02", "on"]}'),
        (
            "c.json",
            '{"categories": [{"id": 1, "name": "on", "supercategory": "x"}, {"id": 0, "name": "no"}]}',
        ),
        ("c.yaml", "nc: 2\nnames: [no, on]\n"),
        ("c.yml", "# Classes\non: 1\nno: 0\n"),
    ],
)
def test_mappings(read, name, text):
    assert read(text, name) == {0: "no", 1: "on"}


@pytest.mark.parametrize(
    "names",
    [
        ["level 1", "level 2"],
        ["walk 1", "walk 2", "run 1"],
        ["sit", "3 point shot", "stand"],
        ["action", "comedy"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["10", "20"],
        ["001.Albatross", "002.Auklet"],
    ],
)
def test_names_that_only_look_like_more(read, names):
    assert read("\n".join(names)) == dict(enumerate(names))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.txt", "0 cat\n1 dog\nhen\n3 owl\n", r"c.txt:3: 'hen' is not numbered"),
        ("c.txt", "0,cat\n0,dog\n", r"c.txt:2: .*lists 0 twice"),
        ("c.txt", "cat 0\ndog 1\ncat 2\n", r"c.txt:3: .*lists 'cat' twice"),
        ("c.txt", "Animals\n\ncat\ndog\n", r"c.txt:1: .*heading or the first class"),
        ("c.csv", "action\nsit\nrun\n", r"c.csv:1: .*heading or the first class"),
        ("c.csv", "cat,NaN\ndog,1\nhen,2\n", r"c.csv:1: .*has no number"),
        ("c.csv", "cat,40\ndog,7\nTotal,47\n", r"c.csv:3: a total is no class"),
        ("c.csv", '"cat\nbig"\ndog\n', r"c.csv:1: a quote is left open"),
        ("c.txt", "0 5\n1 3\n", r"either number could be the name"),
        ("c.txt", "0,/m/1,cat\n1,/m/2,dog\n", r"c.txt:1: .*more than the name"),
        ("c.txt", "item {\n name: 'cat'\n id: 1\n}\n", r"c.txt:1: .*more than the name"),
        ("c.csv", "Tier,Art\ncat,pet\nhen,bird\n", r"several columns"),
        ("c.csv", "id,name\n0,cat\nx,dog\n", r"c.csv:3: id is 'x'"),
        ("c.csv", "id,name\n0,cat\n1,\n", r"c.csv:3: class 1 needs a name"),
        ("c.json", '{"0": "cat", "0": "dog"}', r"lists '0' twice"),
        ("c.json", '{"cat": 0, "dog": "x"}', r"'dog' does not pair"),
        ("c.json", '["cat", null]', r"not the name of a class"),
        ("c.yaml", "0: cat\n0: dog\n", r"lists '0' twice"),
    ],
)
def test_a_doubtful_file_is_refused(read, name, text, message):
    with pytest.raises(UserError, match=message):
        read(text, name)


@pytest.mark.parametrize("header", [[], [["Label", "No."]]])
def test_workbooks(tmp_path, header):
    book = openpyxl.Workbook()
    for row in [*header, ["dog, big", 3], ["cat", 1]]:
        book.active.append(row)
    book.save(tmp_path / "classes.xlsx")
    assert read_class_table(tmp_path / "classes.xlsx") == {1: "cat", 3: "dog, big"}


def test_labels_get_the_names_of_their_numbers(tmp_path):
    (tmp_path / "a.mp4").touch()
    (tmp_path / "list.txt").write_text("a.mp4 1\nb.mp4 3\n")
    (tmp_path / "names.txt").write_bytes("1: 猫\n3: 狗\n4: 鸡\n".encode("gbk"))
    data = Data(str(tmp_path / "list.txt"), classes=str(tmp_path / "names.txt"), encoding="gbk")
    assert [example.labels for example in open_dataset(data, "video").training_examples] == [("猫",), ("狗",)]


@pytest.mark.parametrize("seed", range(300))
def test_a_class_file_in_a_random_layout_reads_back(read, seed):
    rng = random.Random(seed)
    pool = ["sit down", "café", "no", "tench, Tinca", "it's", "C#", "high-five", "up", "Doing (something)"]
    names = rng.sample(pool, rng.randint(2, 6))
    classes = dict(zip(rng.sample(range(9), len(names)), names, strict=True))
    step = rng.choice([1, -1])  # The number first, or the name.
    pairs = [pair[::step] for pair in classes.items()]

    form = rng.choice(["csv", "csv", "txt", "txt", "json", "yaml"])
    if form == "json":
        text = json.dumps(dict(pairs))
    elif form == "yaml":
        text = yaml.safe_dump(rng.choice([dict(pairs), {"classes": dict(pairs)}]))
    elif form == "txt":
        separator = rng.choice([" ", "\t", ": ", ":", " = ", " - ", ", "])
        lines = [f"{first}{separator}{second}" for first, second in pairs]
        lines.insert(rng.randint(0, len(lines)), rng.choice(["", "# A note, of 2 parts"]))
        text = rng.choice(["\n", "\r\n"]).join(lines)
    else:
        header = (rng.choice(["id", "Class ID", "index", "Nummer"]), rng.choice(["name", "Label", "Klasse"]))
        above = rng.choice([[], [header[::step]], [["My classes"], [], header[::step]]])
        written = io.StringIO()
        quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
        csv.writer(written, delimiter=rng.choice(",;\t"), quoting=quoting).writerows(above + pairs)
        text = written.getvalue()
    assert read(text, f"classes.{form}", rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])) == classes
