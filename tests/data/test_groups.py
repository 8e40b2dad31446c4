"""A patient's images stay in one set, however the table or the paths name the patient."""

from pathlib import Path

import numpy as np
import pytest

from holdover.data import folder, prepare
from holdover.data.groups import bare_name, find_group_column, with_named_groups
from holdover.data.source import from_files
from holdover.errors import UserError

ROWS = np.arange(360)
PATIENTS, SCANS = np.divmod(ROWS, 6)
RNG = np.random.default_rng(0)
LABELS = RNG.integers(2, size=60)[PATIENTS] ^ (ROWS % 50 == 0)  # A few differ within a patient.


def column_of(**columns):
    cells = {heading: list(map(str, values)) for heading, values in columns.items()}
    return find_group_column(cells, LABELS.tolist(), "labels.csv", numeric=False)


@pytest.mark.parametrize(
    "heading",
    [
        "patient_idx",
        "patient_nbr",
        "patient_identifier",
        "patient_key",
        "anon_patient_id",
        "PATIENTID",
        "patients",
        "USUBJID",
        "subj",
        "PatID",
        "pid",
        "MRN",
        "case",
        "group",
        "video",
        "lesion_id",
        "SeriesStudyInstanceUID",
    ],
)
def test_a_heading_names_the_groups(heading):
    assert column_of(**{heading: PATIENTS}) == heading


@pytest.mark.parametrize(("fine", "coarse"), [("study_id", "MRN"), ("lesion_id", "pid")])
def test_the_column_that_contains_the_others_is_taken(fine, coarse):
    assert column_of(**{fine: ROWS // 2, coarse: PATIENTS, "site_id": PATIENTS % 3}) == coarse


@pytest.mark.parametrize(
    "columns",
    [
        {"wsi": PATIENTS},
        {"anon_patient": ROWS % 60},
        {"study_id": ROWS // 2, "hospital_number": PATIENTS},
        {"slide": SCANS % 2, "case": PATIENTS},
    ],
)
def test_a_column_that_may_hold_the_patients_is_asked_about(columns):
    with pytest.raises(UserError, match=r"set data\.group"):
        column_of(**columns)


def test_attributes_and_finer_labels_are_no_groups():
    finer, coin = LABELS * 4 + SCANS % 4, RNG.integers(30, size=360)
    columns = {"patient_age": PATIENTS + 20, "group": PATIENTS % 2, "dx": finer, "scanner": coin}
    assert column_of(**columns, breed=LABELS * 30 + coin, dose=PATIENTS / 8) is None


def groups_in(paths, classes=()):
    source = from_files("", {path: Path(path) for path in paths}, classes=classes)
    return with_named_groups(source).groups


@pytest.mark.parametrize(
    "path",
    [
        "a/Patient_{p:03}-{k}",
        "sub-{p:02}/{k}",
        "person{p}_bacteria_{k}",
        "patient_id_{p}_{k}",
        "case_{p}/{k}",
        "patient_A{p}/{k}",
        "slide{p}{k}_patient{p}",
        "slide{k}/patient{p}",
    ],
)
def test_paths_name_the_groups(path):
    groups = groups_in([path.format(p=p, k=k) for p, k in zip(PATIENTS, SCANS, strict=True)])
    assert len(set(groups)) == len(set(zip(groups, PATIENTS, strict=True))) == 60


def test_paths_that_name_classes_or_conditions_give_no_groups():
    assert groups_in(["person/person_1", "person/person_2"], ("car", "person")) is None
    assert groups_in(["case1/a", "case2/a", "subset1/a", "subset2/a"]) is None


def test_people_who_are_the_classes_are_no_groups(save):
    for name in "subject1/1", "subject1/2", "subject2/1":
        root = save(f"faces/{name}.png").parents[1]
    assert with_named_groups(folder(root)).groups is None


def test_files_that_name_no_patient_leave_the_others_grouped(save):
    names = [f"{p % 2}/patient{p}_{k}" for p in range(20) for k in range(3)]
    for name in *names, *(f"0/extra{n}" for n in range(20)):
        root = save(f"photos/{name}.png").parents[1]
    sets = [set(s.groups) for s in prepare(with_named_groups(folder(root))).splits.values()]
    assert sum(len(groups - {""}) for groups in sets) == 20
    assert sum("" in groups for groups in sets) > 1


def test_a_group_has_one_name_in_all_data_sets():
    assert set(map(bare_name, ["patient7", "Patient_007", "P07", "7.0", "sub-07", "ID 7"])) == {"7"}
    assert len(set(map(bare_name, ["A7", "B7", "7", "1_23", "12_3", "peter", "eter"]))) == 7
