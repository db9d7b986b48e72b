from dataclasses import replace

import cv2
import numpy as np
import openpyxl
import pytest
from helpers import DATA, case, needs_data, save

import medquorum
from medquorum import MedquorumError, Scan
from medquorum.datasets import duplicates
from medquorum.datasets.catalogue import catalogue
from medquorum.datasets.dataset import open_dataset, patients_in
from medquorum.datasets.duplicates import find_copies
from medquorum.datasets.fingerprints import Fingerprint
from medquorum.datasets.phantoms import Scanner, write_site
from medquorum.datasets.splits import lasting_split, training_split


def small_folder(folder, count=2):
    for number in range(count):
        picture, mask = case(number)
        save(folder / f"s{number}.png", picture)
        save(folder / f"s{number}_mask.png", mask)
    return folder


TABLES = {
    "plain": "image,patient,site,pixel size (mm)\ns0.png,7,Köln,0.2\ns1.png,8,Nord,0.5\n",
    "german": "image;patient;site;pixel size (mm)\r\ns0.png;7;Köln;0,2\r\ns1.png;8;Nord;0,5\r\n",
    "title": "My study\n\nIMAGE,Patient ID,Site,Pixel_Size_cm\n,,,\n"
    "S0,007,köln ,0.02\nS1,8,Nord,0.05",
    "tabs": "\ufeffpath\tsubject\tsite\tspacing\n"
    "C:\\x\\s0.jpg\t7.0\tKöln\t0.2 mm\ns1\t8\tNord\t500um\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_people_save_them(tmp_path, name):
    (small_folder(tmp_path) / "cases.csv").write_bytes(TABLES[name].encode())
    listing = catalogue(tmp_path)
    facts = [(e.facts.patient, e.facts.pixel_size) for e in listing.entries]
    assert facts == [("7", pytest.approx(0.2)), ("8", pytest.approx(0.5))]
    assert [entry.name for entry in listing.select("site=Köln")] == ["s0.png"]


def test_one_accented_word_on_every_row_stays_as_typed(tmp_path):
    rows = "".join(f"{n},s{n},P{n},malignant,Köln,0.25\n" for n in range(24))
    table = "No,Image,Patient,Class,Site,Pixel size (mm)\n" + rows
    (small_folder(tmp_path) / "cases.csv").write_bytes(table.encode())
    assert catalogue(tmp_path).entries[0].cell("site") == "Köln"


def test_a_workbook_may_give_the_unit_on_another_sheet(tmp_path):
    book = openpyxl.Workbook()
    for row in (["CaseID", "File", "Pixel_size"], [1, "s0.png", 0.01], [2, "s1.png", 0.02]):
        book.active.append(row)
    book.save(small_folder(tmp_path) / "cases.xlsx")
    assert "unit of Pixel_size" in catalogue(tmp_path).problems[0].message
    book.create_sheet().append(["Pixel_size", "size of a pixel in centimeters"])
    book.save(tmp_path / "cases.xlsx")
    assert [e.facts.pixel_size for e in catalogue(tmp_path).entries] == pytest.approx([0.1, 0.2])


@pytest.mark.parametrize(
    ("where", "hint"),
    [("ward=1", "columns are image"), ("site=Süd", "'Nord'"), ("site", "COLUMN=VALUE")],
)
def test_a_wrong_where_says_what_there_is(tmp_path, where, hint):
    (small_folder(tmp_path) / "cases.csv").write_bytes(TABLES["plain"].encode())
    with pytest.raises(MedquorumError, match=hint):
        catalogue(tmp_path).select(where)


def test_a_missing_mask_is_normal_only_where_something_says_so(tmp_path):
    save(small_folder(tmp_path) / "Normal" / "clear.png", case(5, lesion=False)[0])
    save(tmp_path / "forgotten.png", case(6)[0])
    dataset = open_dataset(tmp_path)
    assert [c.name for c in dataset.cases if c.normal] == ["Normal/clear.png"]
    assert [(p.file, p.kind) for p in dataset.problems] == [("forgotten.png", "missing mask")]


def test_the_surest_patient_column_wins_and_tables_may_not_disagree(tmp_path):
    (small_folder(tmp_path) / "a.csv").write_text("image,AnonPatientID\ns0,x\ns1,x\n")
    (tmp_path / "b.csv").write_text("image,case\ns0,1\ns1,2\n")
    assert [entry.facts.patient for entry in catalogue(tmp_path).entries] == ["x", "x"]
    (tmp_path / "b.csv").write_text("image,Pat_ID\ns0,1\ns1,2\n")
    with pytest.raises(MedquorumError, match="another patient"):
        medquorum.train(tmp_path, tmp_path / "m.mqm")


def test_merged_cells_hold_for_each_row_and_a_broken_table_fails_alone(tmp_path):
    book = openpyxl.Workbook()
    for row in ([], [None, "patient", "image"], [None, "A", "s0"], [None, None, "s1"]):
        book.active.append(row)
    book.active.merge_cells("B3:B4")
    book.save(small_folder(tmp_path) / "cases.xlsx")
    (tmp_path / "old.xlsx").write_text("broken")
    found = medquorum.inspect(tmp_path)
    assert (found.patients, [problem.file for problem in found.problems]) == (1, ["old.xlsx"])


@pytest.mark.parametrize(
    ("name", "pixels", "reason"),
    [
        ("s2_mask.png", 255 - case(2)[1], "inverted"),
        ("s2_mask.png", np.uint8([[68, 1, 84], [253, 231, 36]])[case(2)[1] // 255], "on a colour"),
        ("s2_mask.jpg", case(2)[1] // 255, "as PNG"),
        ("s2_mask.png", case(2)[0], "not a mask"),
    ],
)
def test_a_mask_that_would_teach_the_wrong_thing_is_left_out(tmp_path, name, pixels, reason):
    save(small_folder(tmp_path) / "s2.png", case(2)[0])
    save(tmp_path / name, pixels, quality=95)
    dataset = open_dataset(tmp_path)
    assert len(dataset.cases) == 2
    assert reason in dataset.problems[0].message


def test_on_as_1_and_as_255_is_one_label(tmp_path):
    save(small_folder(tmp_path) / "s1_mask.png", case(1)[1] // 255)
    assert medquorum.inspect(tmp_path).labels == {"lesion": 2}


def copies_of(picture):
    written = cv2.putText(picture.copy(), "RT UOQ + +", (20, 120), 0, 0.7, 255, 2)
    return [
        picture[15:-20, 25:-10],
        cv2.resize(picture, None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA),
        cv2.resize(picture, None, fx=2.0, fy=1.7),
        cv2.imdecode(cv2.imencode(".jpg", written, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], 0),
    ]


def test_copies_are_found_and_nothing_else():
    originals = [case(number)[0] for number in range(30)]
    for picture in originals[10:]:
        cv2.putText(picture, "LEFT BREAST 10:00", (10, 170), 0, 0.6, 255, 2)
    copies = [copies_of(originals[number])[number % 4] for number in range(8)]
    prints = [Fingerprint.of(Scan.from_array(each)) for each in originals + copies]
    assert find_copies(prints) == [(number, 30 + number) for number in range(8)]


def test_a_large_folder_is_searched_in_parts_and_finds_the_same(monkeypatch):
    monkeypatch.setattr(duplicates, "_LEAF", 8)
    originals = [case(number)[0] for number in range(60)]
    blurred = [cv2.GaussianBlur(picture, (0, 0), 1) for picture in originals[:10]]
    prints = [Fingerprint.of(Scan.from_array(each)) for each in originals + blurred]
    # With no keypoints, only the gists can find them.
    prints = [replace(p, points=p.points[:0], descriptors=p.descriptors[:0]) for p in prints]
    assert find_copies(prints) == [(number, 60 + number) for number in range(10)]


def test_plain_shapes_on_a_flat_ground_are_not_copies():
    discs = [
        cv2.circle(np.zeros((128, 128), np.uint8), (50 + n, 60), 20 + n, 200, -1) for n in range(12)
    ]
    assert find_copies([Fingerprint.of(Scan.from_array(disc)) for disc in discs]) == []


def sides(split):
    return {c.name: side for side in ("train", "validation", "test") for c in getattr(split, side)}


def test_the_split_lasts_as_the_folder_grows_and_moves(tmp_path, new_home):
    new_home()
    folder = write_site(tmp_path / "a", 30, Scanner(), seed=1)
    before = sides(lasting_split(open_dataset(folder)))
    held = next(name for name, side in before.items() if side == "test")

    write_site(folder, 60, Scanner(), seed=1)
    for kind in ("images", "masks"):
        original = cv2.imread(str(folder / held.replace("images", kind)), 0)
        save(folder / kind / "copy.png", original[10:, 12:])
    dataset = open_dataset(folder.rename(tmp_path / "b"))
    after = sides(lasting_split(dataset))

    assert before.items() <= after.items()
    assert after["images/copy.png"] == "test"
    patients = {
        (c.entry.facts.patient, after[c.name]) for c in dataset.cases if c.entry.facts.patient
    }
    assert len(patients) == 30
    assert 0.1 < list(after.values()).count("test") / len(after) < 0.22


def test_a_patient_table_that_comes_later_leaves_cases_to_test_on(tmp_path, new_home):
    new_home()
    folder = write_site(tmp_path / "a", 40, Scanner(normal_share=0), seed=2)
    (folder / "cases.csv").unlink()
    lasting_split(open_dataset(folder))
    rows = "".join(f"scan{number:03},{number // 5}\n" for number in range(40))
    (folder / "cases.csv").write_text("image,patient\n" + rows)
    split = lasting_split(open_dataset(folder))
    assert len(split.test) == 5 and "split is new" in split.notes[0]


def test_two_computers_split_a_folder_alike(site, new_home):
    new_home("one")
    first = sides(lasting_split(open_dataset(site)))
    new_home("other")
    assert sides(lasting_split(open_dataset(site))) == first


def test_a_given_split_is_followed_unless_it_parts_a_patient(site, tmp_path):
    table = tmp_path / "split.csv"
    table.write_text("file;Set\nscan000;Training\nscan001;train\nscan002;VAL\nscan004;test\n")
    split = training_split(open_dataset(site), table)
    assert [len(split.train), len(split.validation), len(split.test)] == [2, 1, 1]
    assert "76 cases" in split.notes[0]
    table.write_text("file,set\nscan000,train\nscan001,test\n")
    with pytest.raises(MedquorumError, match="one patient on two sides"):
        medquorum.train(site, tmp_path / "m.mqm", split=table, steps=1)


def test_a_given_split_scores_no_copy_of_a_training_picture(tmp_path):
    small_folder(tmp_path / "data", 3)
    save(tmp_path / "data/again.png", case(0)[0][8:])
    save(tmp_path / "data/again_mask.png", case(0)[1][8:])
    (tmp_path / "split.csv").write_text("file,set\ns0,train\ns1,train\ns2,test\nagain,test\n")
    split = training_split(open_dataset(tmp_path / "data"), tmp_path / "split.csv")
    assert [c.name for c in split.test] == ["s2.png"]


@needs_data
@pytest.mark.parametrize(
    ("folder", "where", "cases", "normal", "patients"),
    [
        ("busi", (), 780, 133, None),
        ("bus-bra", "Device=GE Logiq 5 @10-12MHz", 630, 0, 387),
        ("breast", (), 256, 4, 256),
    ],
)
def test_the_public_sets_open_as_they_are(folder, where, cases, normal, patients):
    dataset = open_dataset(DATA / "ultrasound" / folder, where)
    assert not dataset.left_out
    assert dataset.labels.names == ["lesion"]
    assert (len(dataset.cases), sum(c.normal for c in dataset.cases)) == (cases, normal)
    assert patients_in(dataset.cases) == patients
