import shutil
from itertools import product

import pytest

from robustvit.data.eval_sets import open_test_set
from robustvit.data.sources import file_names, find_source
from robustvit.data.spec import DataSpec
from robustvit.data.splits import open_dataset
from robustvit.errors import InputError

CLASSES = ("café", "dog, small")
ROWS = [(f"{number:03d}", CLASSES[number % 3 > 0]) for number in range(12)]
EXPECTED = {f"images/{stem}.png": label for stem, label in ROWS}


def table(header, row, rows=ROWS):
    lines = [row.format(stem=stem, n=int(stem), label=f'"{label}"', hot=CLASSES.index(label)) for stem, label in rows]
    return "\n".join([header, *lines, ""])


CLEAN = table("file,label", "{stem}.png,{label}")


@pytest.fixture
def root(tmp_path, save_image):
    for file in EXPECTED:
        save_image(tmp_path / "set" / file)
    return tmp_path / "set"


def spec(root):
    return DataSpec("folder", str(root))


def labelled(images, names):
    return {file: names[label] for file, label in zip(images.ids, images.labels, strict=True)}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        table("sep=;\nMy images;\n;\nFile Name;Class", "{stem}.PNG; {label}").encode("cp1252"),
        table("image_id\tbreed", "{n}\t{label}").encode("utf-16"),
        table(",width,id,label", "{hot},16,{stem},{label}", ROWS[::-1]).encode(),
        table("", "{label},C:\\Users\\me\\images\\{stem}.png").encode(),
        table("filename,label", "./images/{stem}.jpg,{label},").replace("é", "e\u0301").encode(),
        (CLEAN + CLEAN).encode(),
    ],
    ids=["clean", "Excel", "German Excel", "UTF-16", "pandas", "no header", "paths", "joined"],
)
def test_a_table_gives_the_same_labels_however_it_was_saved(root, content):
    (root / "labels.csv").write_bytes(content)
    for place in (root, root / "labels.csv"):
        test = open_test_set(spec(place))
        assert (labelled(test.images, test.class_names), test.class_names, test.native_size) == (EXPECTED, CLASSES, 16)


def test_a_number_is_one_class_however_it_is_spelt_and_a_spreadsheets_error_is_none(root):
    cells = ["10", "10.0", "1.000000000000000000e+01", "\uff11\uff10", "10\0", "2", "2E+00", "#DIV/0!", "NaN", ""]
    rows = [f"{stem},{cell}\n" for (stem, _), cell in zip(ROWS, cells, strict=False)]
    (root / "labels.csv").write_text("file,label\n" + "".join(rows), encoding="utf-8")
    test = open_test_set(spec(root / "labels.csv"))
    assert (test.class_names, test.images.labels.tolist()) == (("2", "10"), [1] * 5 + [0] * 2)
    assert "3 of the 10 rows" in test.warnings[0]


def test_kaggles_layout_is_split_here_and_evaluated_on_that_split(tmp_path, save_image, caplog):
    for part in ("train", "test"):
        for number in range(22):
            save_image(tmp_path / part / f"{number}.jpg")
    (tmp_path / "train.csv").write_text("id,grade\n" + "".join(f"{n},{n % 11}.0\n" for n in range(22)))
    (tmp_path / "test.csv").write_text("id,width\n" + "".join(f"{n},16\n" for n in range(22)))
    (tmp_path / "sample_submission.csv").write_text("id,grade\n" + "".join(f"{n},0\n" for n in range(22)))
    splits = open_dataset(spec(tmp_path))
    assert splits.class_names == tuple(map(str, range(11)))
    assert "test.csv have no label" in caplog.text
    test = open_test_set(spec(tmp_path), splits.seen)
    assert sorted(test.images.ids) == sorted(splits.test.ids)
    assert labelled(test.images, test.class_names).items() < {f"train/{n}.jpg": str(n % 11) for n in range(22)}.items()
    assert "training images" in open_test_set(spec(tmp_path)).warnings[-1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", table("file_name,label", "{stem}.png,{label}")),
        (
            "_classes.csv",
            table('filename, café, "dog, small"', "{stem}.png, {hot}").replace(" 0", " 1,0").replace(" 1\n", " 0,1\n"),
        ),
    ],
    ids=["imagefolder", "Roboflow"],
)
def test_a_table_in_each_parts_folder(root, name, text, save_image):
    (root / "images" / name).write_text(text, encoding="utf-8")
    for part in ("train", "valid", "test"):
        shutil.copytree(root / "images", root / "parts" / part)
        for stem, _ in ROWS:
            save_image(root / "parts" / part / f"{stem}.png")
    splits = open_dataset(spec(root / "parts"))
    for part, images in {"train": splits.train, "valid": splits.validation, "test": splits.test}.items():
        assert labelled(images, splits.class_names) == {f"{part}/{stem}.png": label for stem, label in ROWS}


def test_a_split_column_and_a_table_that_lies_apart(root):
    parts = ["Train"] * 8 + ["val"] * 2 + ["TEST"] * 2
    (root / "meta").mkdir()
    rows = [f'{stem},"{label}",{part}\n' for (stem, label), part in zip(ROWS, parts, strict=True)]
    (root / "meta/all.csv").write_text("id,kind,split\n" + "".join(rows), encoding="utf-8")
    for place in (root, root / "meta/all.csv"):
        splits = open_dataset(spec(place))
        assert (len(splits.train), len(splits.validation)) == (8, 2)
        assert splits.test.ids == ["images/010.png", "images/011.png"]


def test_class_folders_keep_their_labels_unless_the_table_is_the_root(tmp_path, save_classes, caplog):
    save_classes(tmp_path, count=3)
    rows = [f"{name}/{number}.png,{number}\n" for name in ("cat", "dog") for number in range(3)]
    (tmp_path / "labels.csv").write_text("".join(rows))
    assert open_dataset(spec(tmp_path)).class_names == ("cat", "dog")
    assert "labels.csv should, give it as --data.root" in caplog.text
    assert open_dataset(spec(tmp_path / "labels.csv")).class_names == ("0", "1", "2")
    shutil.rmtree(tmp_path / "cat")
    assert open_test_set(spec(tmp_path)).class_names == ("dog",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "lost.png,cat", r"line 14 of .*'lost\.png'.*no such image"),
        (CLEAN.replace("000.png", "lost.png"), "line 2 of"),
        (CLEAN + "000.png,cat", "on line 2 .* on line 14 .*one class"),
        (CLEAN.replace('"', ""), "line 3 .*more cells than the header"),
        (table("file,colour,kind", "{stem},red,{label}"), r"\(colour, kind\): name that one label"),
        (table("file,text", "{stem},photo {n}"), "name that one label"),
        (table("file,a,b", "{stem},1,{hot}"), "line 3 .*classes a, b"),
        (table("file,label,split", "{stem},{label},{n}"), "line 2 .*split '0'"),
        (table("file,label,split", "{stem},{n},train").replace("11,train", "11,test"), "has the class 11"),
        (table("file", "{stem}"), "has no labels"),
        ("a,b\nc,d", "no column"),
        ("", "is empty"),
        ("file,label\n", "no rows below its header"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_table_that_cannot_be_followed_says_where_and_why(root, text, message):
    (root / "labels.csv").write_text(text, encoding="utf-8")
    for place, opener in product([root, root / "labels.csv"], [open_dataset, open_test_set]):
        with pytest.raises(InputError, match=message):
            opener(spec(place))


def test_the_column_of_classes_can_be_named_and_is_printed(root):
    (root / "labels.csv").write_text(table("mask,file,label,Kind", "000.png,{stem}.png,x{hot},{label}"), "utf-8")
    test = open_test_set(DataSpec("folder", str(root), label="kind"))
    assert labelled(test.images, test.class_names) == EXPECTED
    assert "images from the column file, classes from the column label" in open_dataset(spec(root)).note
    with pytest.raises(InputError, match="a column named breed"):
        open_dataset(DataSpec("folder", str(root), label="breed"))


def test_a_set_is_read_from_its_table_and_its_images(root):
    (root / "labels.csv").write_text(CLEAN, encoding="utf-8")
    files = find_source(spec(root / "labels.csv")).files()
    assert files == [root / name for name in ("labels.csv", *EXPECTED)]


def test_files_that_share_a_name_are_each_looked_at_once(monkeypatch):
    files = [f"images/case{number}/front.png" for number in range(500)]
    names, looked_at = file_names.FileNames(files), []
    monkeypatch.setattr(file_names, "as_text", lambda file: looked_at.append(file) or file)
    for cells in ([file.removeprefix("images/") for file in files], [f"D:/scans/{file}" for file in files]):
        assert [names.find(cell) for cell in cells] == [[file] for file in files]
    assert looked_at == 2 * files


def test_a_name_that_fits_two_files_is_refused(root):
    shutil.copytree(root / "images", root / "masks")
    (root / "labels.csv").write_text(CLEAN, encoding="utf-8")
    with pytest.raises(InputError, match=r"may be images/000\.png, masks/000\.png"):
        open_dataset(spec(root / "labels.csv"))
