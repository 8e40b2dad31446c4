"""Losses that ask for more, teachers, and the examples that are built on `holdover.vision`."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import holdover
from holdover import data
from holdover.errors import UserError

COUNT = 40
TINY = ("experiment=digits", "model=gru", "model.strips=1", "model.hidden=4", "epochs=1")
entropy = optax.softmax_cross_entropy_with_integer_labels


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Photo n has n in its first pixel, and n / 2 in the column `dose`."""
    folder, rng = tmp_path_factory.mktemp("table"), np.random.default_rng(0)
    rows = ["image;label;dose;scanner;age"]
    for n in range(COUNT):
        pixels = rng.integers(256, size=(4, 4), dtype="u1")
        pixels[0, 0] = n
        Image.fromarray(pixels).save(folder / f"{n:02}.png")
        dose = str(n / 2).replace(".", ",")
        rows.append(f"{n:02}.png;{'ab'[n % 2]};{dose};{'yx'[n < 20]};{'NA' if n % 3 else 9}")
    (folder / "labels.csv").write_text("\n".join([rows[0], *reversed(rows[1:])]))
    where = f"data.path={folder}", f"data.labels={folder / 'labels.csv'}"
    return (*TINY, "data=table", *where, "batch_size=8", "data.test_fraction=0.2")


def test_a_loss_gets_what_it_names(table):
    def loss(logits, labels, batch, features, step, key, variables, classes):
        head, columns = variables["params"]["head"], batch.columns
        extras = {
            "is_its_image": (255 * batch.images[:, 0, 0, 0]).round() == batch.index,
            "is_its_label": (labels == batch.index % 2) & (classes == ("a", "b")),
            "is_its_dose": columns["dose"] == batch.index / 2,
            "is_its_scanner": columns["scanner"] == (batch.index >= 20),
            "is_its_gap": jnp.isnan(columns["age"]) == (batch.index % 3 > 0),
            "is_heads_input": jnp.allclose(features @ head["kernel"] + head["bias"][None], logits),
            "mean_step": step,
            "draw": jax.random.uniform(key),
        }
        return entropy(logits, labels), extras

    log = holdover.train(*table, "epochs=2", loss=loss).metrics
    assert_array_equal(log.filter(like="is_"), np.ones((2, 6)))
    assert log.mean_step.tolist() == [1.5, 5.5]
    assert log.draw[0] != log.draw[1]


def test_an_argument_with_a_default_stays_a_setting_and_mixup_pairs_columns_with_labels(table):
    def loss(features, classes, batch, step=0.25):
        return entropy(features, classes), {"own": step, "paired": classes == batch.index % 2}

    log = holdover.train(*table, "augment.mixup=1.0", loss=loss).metrics
    assert (log.own[0], log.paired[0]) == pytest.approx((0.25, 1))


def test_a_column_of_numbers_with_a_typo_is_not_taken_for_text(table, caplog):
    folder = Path(table[-4].partition("=")[2])
    Path("labels.csv").write_text((folder / "labels.csv").read_text().replace("19,5", "l9,5"))
    assert list(data.table(folder, "labels.csv").columns()) == ["scanner", "age"]
    assert "l9,5" in caplog.text


def test_a_resume_notices_a_changed_column(table):
    def loss(logits, labels, batch):
        return entropy(logits, labels) * batch.columns["dose"]

    sheet = Path("labels.csv")
    sheet.write_text(Path(table[-3].partition("=")[2]).read_text())
    run = holdover.train(*table, f"data.labels={sheet}", loss=loss)
    sheet.write_text(sheet.read_text().replace("19,5", "7,5"))
    with pytest.raises(UserError, match="no longer fits"):
        holdover.resume(run, "epochs=2", loss=loss)


@pytest.fixture(scope="module")
def teacher(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher") / "run"
    return holdover.train(*table, "data.size=6", "data.split_seed=1", f"run_dir={folder}")


def names_in(run, split):
    return set(run.evaluation([f"eval.split={split}"], False).outcomes.names)


def test_a_distilled_student_is_scored_only_on_what_its_teacher_never_saw(table, teacher, root):
    settings = (*table[1:], "experiment=digits_distilled", f"loss.teacher={teacher.path}")
    student = holdover.train(*settings, config_dir=root / "examples")
    assert student.metrics.teacher_loss[0] > 0
    assert names_in(student, "test") <= names_in(teacher, "test")
    assert not names_in(student, "val") & names_in(teacher, "train")
    assert holdover.resume(student, "epochs=2", trust=True).epoch == 2


def test_a_teacher_is_found_behind_jit_and_may_not_change_before_a_resume(table, teacher):
    def taught_by(run):
        answer = jax.jit(lambda images, v=run.variables: run.model.apply(v, images))

        def loss(logits, labels, batch):
            return jnp.square(
                logits - answer(jax.image.resize(batch.images, (8, 6, 6, 1), "linear"))
            ).sum(-1)

        return loss

    student = holdover.train(*table, loss=taught_by(teacher))
    assert names_in(student, "test") <= names_in(teacher, "test")
    with pytest.raises(UserError, match="learns from has seen every image"):
        holdover.train(*table[:-1], "data.fold=0", "data.folds=40", loss=taught_by(teacher))
    later = holdover.resume(teacher, "epochs=2")
    with pytest.raises(UserError, match="no longer has the weights"):
        holdover.resume(student, "epochs=2", loss=taught_by(later), changed_code=True)


def test_simclr_starts_a_classifier_that_is_scored_only_on_what_it_never_saw(table, root, cli):
    settings = (*table[1:], "experiment=simclr", "data.split_seed=1", "epochs=2")
    simclr = holdover.train(*settings, config_dir=root / "examples")
    scores = json.loads(cli("eval", simclr.path, "--trust", "--json").out)
    assert scores["test_loss"] == pytest.approx(simclr.metrics.test_loss.iloc[-1])
    classifier = holdover.train(*table, f"init_from={simclr.path}", "schedule.base_lr=1e-12")
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, atol=1e-9),
        classifier.params["gru"],
        simclr.params["gru"],
    )
    never_seen = np.flatnonzero(np.load(simclr.path / "seen.npz")["own_split"] == 2)
    assert names_in(classifier, "test") <= {f"{n:02}.png" for n in never_seen}


def test_simclrs_loss_on_literal_values(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "examples")
    from simclr import TEMPERATURE, contrast

    # Each view has a similarity of 1 to its partner, and of 0 to the two others.
    wanted = np.log(1 + 2 * np.exp(-1 / TEMPERATURE))
    assert contrast(jnp.array([[2.0, 0], [0, 1], [1, 0], [0, 3]])) == pytest.approx(
        wanted, rel=1e-4
    )
