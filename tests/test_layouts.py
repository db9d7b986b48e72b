import json

import numpy as np
import pytest
from helpers import case, drawn, kinds, save
from hypothesis import given
from hypothesis import strategies as st
from makers import chest, instance, nifti, saved, series, slices, zipped

import medquorum
from medquorum import MedquorumError
from medquorum.datasets.catalogue import catalogue
from medquorum.datasets.dataset import open_dataset
from medquorum.datasets.layouts import match
from medquorum.datasets.options import Choices
from medquorum.datasets.splits import training_split

LAYOUTS = [
    ("{}.png", "{}_mask.png"),
    ("benign/{}.png", "benign/{}_mask_1.png"),
    ("{}.jpg", "{}_tumor.png"),
    ("images/{}.JPG", "masks/{}.png"),
    ("train/Images/{}.png", "train/Masks/{}_mask.png"),
    ("Images/bus_{}.jpg", "Masks/mask_{}.png"),
    ("train_images/{}.png", "train_labels/{}.png"),
    ("{}/image.png", "{}/mask.png"),
    ("{}.dcm", "{}_mask.png"),
    ("{}.nii.gz", "{}.seg.nrrd"),
    ("volume-{}.nii", "segmentation-{}.nii"),
    ("imagesTr/{}_0000.nii.gz", "labelsTr/{}.nii.gz"),
    ("{}/imaging.nii.gz", "{}/segmentation.nii.gz"),
    ("{}/ct.mha", "{}/segmentations/liver.mha"),
    ("images/{}/study/1.2.3", "labels/{}.nii.gz"),
    ("Lung segmentation/images/{}.png", "Lung segmentation/masks/{}.png"),
    ("CXR_png/{}.png", "masks/{}_mask.png"),
    ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
    ("sub-{0}/anat/sub-{0}_T1w.nii", "derivatives/sub-{0}/sub-{0}_label-lesion_mask.nii"),
    ("scans.zip/{}.png", "masks.zip/{}.png"),
]
names = st.sets(st.from_regex(r"[a-cя0-9][a-cя0-9 ()\[\]-]{0,6}", fullmatch=True), min_size=1)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(names=names, random=st.randoms(use_true_random=False))
def test_each_scan_gets_its_own_mask_in_any_order(layout, names, random):
    pairs = {layout[0].format(name): [layout[1].format(name)] for name in names}
    files = [*pairs, *(masks[0] for masks in pairs.values())]
    assert match(random.sample(files, len(files))).masks_of == pairs


@given(st.sampled_from(LAYOUTS), names)
def test_a_mask_whose_scan_is_missing_goes_to_no_other(layout, names):
    lost, *rest = sorted(names | {"x1", "x2", "x3"})
    pairs = {layout[0].format(name): [layout[1].format(name)] for name in rest}
    found = match([*pairs, *(masks[0] for masks in pairs.values()), layout[1].format(lost)])
    assert {scan: found.masks_of[scan] for scan in pairs} == pairs


def test_a_scan_named_after_a_tumour_is_not_a_mask():
    scan, mask = "left_tumor.png", "left_tumor_mask.png"
    assert match([scan, mask]).masks_of == {scan: [mask]}


def pictures(folder, names, masks=True):
    for seed, name in enumerate(names):
        save(folder / f"{name}.png", case(seed)[0])
        if masks:
            save(folder / f"{name}_mask.png", case(seed)[1])
    return folder


def patients(folder, **options):
    return [entry.facts.patient for entry in catalogue(folder, Choices.of(options)).entries]


def test_train_and_test_folders_are_the_split_and_are_checked_for_leaks(tmp_path):
    pictures(tmp_path, ["Training/patient1_a", "Training/patient2_a", "Test set/patient3_a"])
    split = training_split(open_dataset(tmp_path), None)
    assert [c.name for c in split.test] == ["Test set/patient3_a.png"]

    save(tmp_path / "Test set/again.png", case(0)[0][6:])
    save(tmp_path / "Test set/again_mask.png", case(0)[1][6:])
    assert "copy on both sides" in kinds(medquorum.inspect(tmp_path), "note")
    assert len(training_split(open_dataset(tmp_path), None).test) == 1

    save(tmp_path / "Test set/patient2_b.png", case(9)[0])
    save(tmp_path / "Test set/patient2_b_mask.png", case(9)[1])
    with pytest.raises(MedquorumError, match="one patient on two sides"):
        medquorum.train(tmp_path, tmp_path / "m.mqm", steps=1)
    assert not kinds(medquorum.inspect(tmp_path, split="auto"), "stops")


def test_class_folders_and_patient_folders_are_told_apart(tmp_path):
    people = [f"{'01'[n % 2]}/{4000 + n}/{k}" for n in range(6) for k in "ab"]
    found = medquorum.inspect(pictures(tmp_path / "a", people, masks=False))
    assert (found.task, found.classes, found.patients) == ("classify", {"0": 6, "1": 6}, 6)
    sites = [f"site{n % 3}/birads {n % 2 + 2}/{n}" for n in range(12)]
    found = medquorum.inspect(pictures(tmp_path / "b", sites))
    assert (found.task, list(found.classes), found.patients) == (
        "segment",
        ["birads 2", "birads 3"],
        None,
    )


def test_patients_from_naming_schemes_patterns_columns_and_tags(tmp_path):
    schemes = ["10253_idx5_x801_y301", "SOB_M_DC-14-17614AB-100-003", "SOB_M_DC-14-17614CD-40-001"]
    assert patients(pictures(tmp_path / "a", schemes)) == ["10253", "14-17614", "14-17614"]

    folder = pictures(tmp_path / "b", ["AB-1", "AB-2", "CD-1"])
    assert patients(folder) == [None] * 3
    assert patients(folder, patient_from=r"^(\w+)-") == ["ab", "ab", "cd"]
    (folder / "t.csv").write_text("file,Nr\nAB-1,5\nAB-2,6\nCD-1,6\n")
    assert patients(folder, patient_from="nr") == ["5", "6", "6"]
    with pytest.raises(MedquorumError, match=r"matches no name such as AB-1\.png"):
        patients(folder, patient_from="xyz")

    for seed, name in enumerate(["H1", "ANONYMOUS"]):
        saved(tmp_path / "c" / f"{seed}.dcm", instance(case(seed)[0], PatientID=name))
    assert patients(tmp_path / "c") == ["h1", None]


def test_folders_of_dates_are_not_patients(tmp_path):
    visits = [f"2021-01-0{day}/P{n}/a" for day in range(1, 7) for n in range(2)]
    assert set(patients(pictures(tmp_path, visits))) == {"p0", "p1"}


@pytest.mark.parametrize("header", ["No,Image,Patient", ",name,Patient"])
def test_row_numbers_are_not_taken_for_numbered_pictures(tmp_path, header):
    rows = [f"{row},{picture},p{picture}" for row, picture in enumerate([3, 1, 4, 2], 1)]
    (pictures(tmp_path, "1234") / "t.csv").write_text("\n".join([header, *rows]))
    assert patients(tmp_path) == ["p1", "p2", "p3", "p4"]


def test_file_names_become_labels_only_where_a_scan_has_several(tmp_path):
    for seed, name in enumerate(["Smith_seg", "Smith_seg", "seg_final"]):
        voxels, labels = chest(seed)
        nifti(tmp_path / f"p{seed}" / "ct.nii", voxels)
        nifti(tmp_path / f"p{seed}" / f"{name}.nii", np.uint8(labels > 0))
    assert medquorum.inspect(tmp_path).labels == {"lesion": 3}


def test_a_misfiled_mask_is_not_given_to_its_neighbour():
    found = match(["p3/p3.nii", "p3/p4_seg.nii", "p4/p4.nii"])
    assert found.orphans == ["p3/p4_seg.nii"]


def test_a_table_with_a_row_for_each_patient(tmp_path):
    pictures(tmp_path, [f"case{n}/{side}" for n in range(3) for side in ("left", "right")], False)
    (tmp_path / "t.csv").write_text("ID;Diagnosis\ncase0;Benign\ncase1; benign \ncase2;malignant\n")
    assert medquorum.inspect(tmp_path).classes == {"Benign": 4, "malignant": 2}


def test_several_class_columns_are_named(tmp_path):
    pictures(tmp_path, "ab", masks=False)
    (tmp_path / "t.csv").write_text("id,Pathology,BIRADS,Side\na,benign,2,l\nb,malignant,5,r\n")
    found = medquorum.inspect(tmp_path)
    assert found.classes == {}
    assert "Pathology, BIRADS. Choose one with --label-column" in found.problems[0].message
    assert medquorum.inspect(tmp_path, label_column="bi-rads").classes == {"2": 1, "5": 1}


def test_an_nnunet_folder_also_as_a_zip(tmp_path):
    folder = tmp_path / "Dataset001"
    for seed in range(3):
        voxels, labels = chest(seed)
        side = "Tr" if seed else "Ts"
        for channel in range(2):
            nifti(folder / f"images{side}" / f"c_{seed:03}_{channel:04}.nii.gz", voxels + 1100)
        if seed:
            nifti(folder / "labelsTr" / f"c_{seed:03}.nii.gz", labels)
    labels = {"background": 0, "lung": 1, "ignore": 2}
    description = {"channel_names": {"0": "T2", "1": "ADC"}, "labels": labels}
    (folder / "dataset.json").write_text(json.dumps(description))
    for data in (folder, zipped(tmp_path / "set.zip", folder)):
        found = medquorum.inspect(data)
        assert (found.patients, found.labels, kinds(found)) == (2, {"lung": 2}, ["unlabelled"])
        assert found.scans == {"volume of 2 sequences (T2, ADC)": 2}
    assert np.array_equal(drawn(folder), np.uint8([0, 1, 255])[chest(1)[1]])


def test_sequences_with_their_own_masks_are_cases_of_their_own(tmp_path):
    for seed, name in enumerate(["p1_t1.nii", "p1_t2.nii"]):
        for folder, voxels in zip(("images", "masks"), chest(seed), strict=True):
            nifti(tmp_path / folder / name, voxels)
    found = medquorum.inspect(tmp_path)
    assert (found.cases, found.patients) == (2, 1)


def test_a_decathlon_folder(tmp_path):
    voxels, labels = chest()
    nifti(tmp_path / "imagesTr" / "p_1.nii.gz", np.stack([voxels + 1100] * 3, axis=-1))
    nifti(tmp_path / "labelsTr" / "p_1.nii.gz", labels)
    (tmp_path / "imagesTr" / "._p_1.nii.gz").write_bytes(b"\0\5\26\7")
    names = {
        "modality": dict.fromkeys("012", "MRI"),
        "labels": {"0": "background", "1": "R", "2": "L"},
    }
    (tmp_path / "dataset.json").write_text(json.dumps(names))
    found = medquorum.inspect(tmp_path)
    assert (found.scans, found.labels) == ({"MR volume of 3 sequences": 1}, {"L": 1, "R": 1})
    assert not found.problems
    assert list(found.labels) == ["R", "L"]
    nifti(tmp_path.parent / "perfect" / "p_1.nii.gz", labels)
    scored = medquorum.evaluate(tmp_path, predictions=tmp_path.parent / "perfect", labels="L,R")
    assert scored.scores["dice"]["mean"] == 1


def test_a_folder_per_patient_with_a_file_per_structure(tmp_path):
    for seed in range(2):
        voxels, labels = chest(seed)
        series(tmp_path / f"p{seed}" / "DICOM", slices(voxels, PatientID=f"p{seed}"))
        for number, name in enumerate(["right", "left"], 1):
            nifti(tmp_path / f"p{seed}" / f"{name}_mask.nii.gz", np.uint8(labels == number))
    assert np.array_equal(drawn(tmp_path, labels="right,left"), chest(0)[1])


def test_volumes_are_copies_when_resampled_but_not_when_merely_alike(tmp_path):
    for seed in range(4):
        nifti(tmp_path / f"{seed}.nii", chest(seed, (12, 96, 96))[0])
    nifti(tmp_path / "again.nii", chest(0, (12, 96, 96))[0].repeat(2, axis=0) + 3)
    assert medquorum.inspect(tmp_path).duplicate_groups == [["0.nii", "again.nii"]]
