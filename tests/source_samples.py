"""Small datasets in the layout of each source."""

import io
import json

import numpy as np
from PIL import Image

from vidjax.data import Data
from vidjax.data.synthetic import write_video
from vidjax.data.tensorflow_import import import_tensorflow

DARK, LIGHT = 60, 180


def grey(*levels, each=4):
    return np.repeat(np.uint8(levels), each)[:, None, None, None] * np.ones((16, 24, 3), np.uint8)


def video(path, *levels, each=4):
    """An mp4 under any name: the format is read from the content."""
    write_video(path.with_name("new.mp4"), grey(*levels, each=each))
    path.with_name("new.mp4").rename(path)


def jpeg(frame):
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def pictures(folder, *levels, each=4, name="img_{}.jpg"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(grey(*levels, each=each), start=1):
        (folder / name.format(number)).write_bytes(jpeg(frame))


def frame_folders(root):
    for split in ("train", "val"):
        pictures(root / split / "dark" / "clip.mp4", DARK)
        pictures(root / split / "light" / "clip", LIGHT)
    return Data(str(root)), "dark", "light"


def image_folders(root):
    """Noise makes each image its own: copies would stay on one side of the automatic split."""
    rng = np.random.default_rng(0)
    for name, level in (("dark", DARK), ("light", LIGHT)):
        (root / name).mkdir(parents=True)
        for number in (1, 2):
            image = rng.integers(level - 12, level + 13, (16, 24, 1), np.uint8).repeat(3, axis=-1)
            (root / name / f"img_{number}.jpg").write_bytes(jpeg(image))
    return Data(str(root)), "dark", "light"


def frame_lists(root):
    pictures(root / "frames" / "a", 0, DARK, LIGHT, 255)
    (root / "frames" / "a" / "flow_x_1.jpg").write_bytes(jpeg(grey(255)[0]))
    for name in ("train.txt", "val.txt"):
        (root / name).write_text("frames/a 4 4 7\nframes/a 8 4 12\n")
    return Data(str(root / "train.txt"), format="frames_offset"), "7", "12"


def segments(root):
    video(root / "long.mp4", 0, DARK, LIGHT, each=25)
    rows = [f"long.mp4,{row},{split}" for split in ("train", "val") for row in ("dark,1,2", "light,2,3.2")]
    (root / "labels.csv").write_text("\n".join(["path,label,start,end,split", *rows]))
    return Data(str(root)), "dark", "light"


def kinetics(root):
    (root / "annotations").mkdir()
    for split in ("train", "val"):
        video(root / split / "folding_maps_(paper)" / "-aB3_dE5fG7_000012_000022.mp4", DARK)
        video(root / split / "-ab3_de5fg7_000012_000022.mp4", LIGHT)
        rows = f'"folding maps (paper)",-aB3_dE5fG7,12,22,{split},0\nzumba,-ab3_de5fg7,12,22,{split},0\n'
        gone = "zumba,gone_gone_g,0,10,train,0\n" * (split == "train")
        (root / "annotations" / f"{split}.csv").write_text(
            f"label,youtube_id,time_start,time_end,split,is_cc\n{rows}{gone}"
        )
    return Data(str(root)), "folding maps (paper)", "zumba"


def ucf101(root):
    (root / "ucfTrainTestlist").mkdir()
    lists = {
        "classInd.txt": "1 Hammering\r\n2 HandstandPushups\r\n",
        "trainlist01.txt": "",
        "testlist01.txt": "",
    }
    for name, group in (("trainlist02.txt", "g08"), ("testlist02.txt", "g01")):
        video(root / "UCF-101" / f"v_Hammering_{group}_c01.avi", DARK)
        video(root / "UCF-101" / f"v_HandstandPushups_{group}_c01.avi", LIGHT)
        one, two = (" 1", " 2") if "train" in name else ("", "")
        lists[name] = (
            f"Hammering/v_Hammering_{group}_c01.avi{one}\r\nHandstandPushups/v_HandStandPushups_{group}_c01.avi{two}\r\n"
        )
    for name, text in lists.items():
        (root / "ucfTrainTestlist" / name).write_bytes(text.encode())
    return Data(str(root), fold=2), "Hammering", "HandstandPushups"


def hmdb51(root):
    (root / "testTrainMulti_7030_splits").mkdir()
    for name, level in (("brush_hair", DARK), ("ride_bike", LIGHT)):
        for file in ("a.b_f_1.avi", "c_f_2.avi"):
            video(root / "videos" / name / file, level)
        (root / "testTrainMulti_7030_splits" / f"{name}_test_split1.txt").write_text(
            "a.b_f_1.avi 1 \nc_f_2.avi 2 \nunused.avi 0 \n"
        )
    return Data(str(root)), "brush_hair", "ride_bike"


def something_something(root):
    video(root / "videos" / "900001.webm", DARK)
    video(root / "videos" / "900002.webm", LIGHT)
    entries = [
        {"id": "900001", "template": "[Something] falling, slowly"},
        {"id": "900002", "template": "Folding [something]"},
    ]
    files = {
        "labels": {"Folding something": "1", "Something falling, slowly": "0"},
        "train": entries,
        "validation": entries,
        "test": [{"id": "900002"}],
    }
    for name, content in files.items():
        (root / f"something-something-v2-{name}.json").write_text(json.dumps(content))
    (root / "test-answers.csv").write_text("900002;Folding something\n")
    return (
        Data(str(root / "something-something-v2-train.json")),
        "Something falling, slowly",
        "Folding something",
    )


def epic_kitchens(root):
    video(root / "P90" / "videos" / "P90_01.MP4", 0, DARK, LIGHT, each=25)
    header = "narration_id,participant_id,video_id,narration_timestamp,start_timestamp,stop_timestamp"
    header += ",start_frame,stop_frame"
    rows = [
        "P90_01_0,P90,P90_01,,00:00:01.00,00:00:02.00,60,120,dry jug,wipe,1,jug,0,\"['jug', 'lid']\",\"[0, "
        '1]"',
        "P90_01_1,P90,P90_01,,00:00:02.00,00:00:03.00,120,180,take lid,take,0,lid,1,['lid'],[1]",
    ]
    for split in ("train", "validation"):
        (root / f"EPIC_100_{split}.csv").write_text(
            "\n".join(
                [f"{header},narration,verb,verb_class,noun,noun_class,all_nouns,all_noun_classes", *rows]
            )
        )
    (root / "EPIC_100_verb_classes.csv").write_text("id,key,instances,category\n0,take,[],a\n1,dry,[],b\n")
    (root / "EPIC_100_noun_classes.csv").write_text("id,key,instances,category\n0,jug,[],a\n1,lid,[],b\n")
    return Data(str(root)), "dry jug", "take lid"


def audioset(root):
    video(root / "clips" / "Y-zY9_xW8vU7.mp4", DARK)
    video(root / "clips" / "YaaaaaaaaaaA.mp4", LIGHT)
    text = "# Created today\n# num_ytids=2, num_segs=2\n# YTID, start_seconds, end_seconds, positive_labels\n"
    text += '-zY9_xW8vU7, 40.000, 50.000, "/m/0a,/t/d9"\naaaaaaaaaaA, 0.000, 10.000, "/t/d9"\n'
    for name in ("balanced_train_segments.csv", "eval_segments.csv"):
        (root / name).write_text(text)
    (root / "class_labels_indices.csv").write_text(
        'index,mid,display_name\n0,/m/0a,"Speech, male"\n1,/t/d9,"Rain"\n'
    )
    return Data(str(root), pattern="Y{id}.mp4"), "Speech, male;Rain", "Rain"


def dmvr(root):
    tf = import_tensorflow()
    for split, order in (
        ("train", (0, 1)),
        ("validation", (1, 0)),
    ):  # Separate runs of the writer number classes apart.
        for shard, (name, level) in enumerate((("dark", DARK), ("light", LIGHT))):
            record = tf.train.SequenceExample()
            record.context.feature["clip/label/index"].int64_list.value.append(order[shard])
            record.context.feature["clip/label/text"].bytes_list.value.append(name.encode())
            for frame in grey(level):
                record.feature_lists.feature_list["image/encoded"].feature.add().bytes_list.value.append(
                    jpeg(frame)
                )
            with tf.io.TFRecordWriter(str(root / f"k_{split}-0000{shard}-of-00002.tfrecord")) as writer:
                writer.write(record.SerializeToString())
    return Data(str(root / "k_train@2.tfrecord")), "dark", "light"


def build_tfds(root, key, feature, value, file_format="tfrecord"):
    import_tensorflow()
    import tensorflow_datasets as tfds

    examples = [
        (name, {key: value(level), "label": name}) for name, level in (("dark", DARK), ("light", LIGHT))
    ]
    tfds.dataset_builders.store_as_tfds_dataset(
        "greys",
        "1.0.0",
        tfds.features.FeaturesDict(
            {key: feature(tfds.features), "label": tfds.features.ClassLabel(names=["light", "dark"])}
        ),
        {"train": examples, "test": examples},
        data_dir=root,
        file_format=file_format,
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
    )


def tfds_video(root):
    build_tfds(
        root, "video", lambda features: features.Video((None, 16, 24, 3)), lambda level: list(grey(level))
    )
    return Data("tfds:greys", root=str(root)), "dark", "light"


def tfds_images_in_array_records(root):
    build_tfds(root, "photo", lambda features: features.Image(), lambda level: grey(level)[0], "array_record")
    return Data(str(root / "greys" / "1.0.0")), "dark", "light"
