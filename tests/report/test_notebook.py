"""What a notebook shows, and what its stop button does. The kernel is a real one."""

import base64
import io
import json
from html.parser import HTMLParser
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import pytest
from jupyter_client.manager import start_new_kernel
from PIL import Image

import holdover
from holdover.report.curves import curves_html

MARKUP = '<script>alert("x")</script><img src=x onerror=y>&lt;$a$'
TAGS = {"div", "p", "br", "strong", "img", "details", "summary", "progress"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}
ATTRIBUTES = {"class", "style", "src", "alt", "open", "value", "max"}


class Page(HTMLParser):
    """The texts and the pictures that a browser finds. It fails on markup that is not ours."""

    def __init__(self, html):
        super().__init__()
        self.texts, self.pictures = [], []
        assert "mathjax_ignore" in html.partition(">")[0]
        self.feed(html)
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        assert tag in TAGS
        assert {name for name, _ in attributes} <= ATTRIBUTES
        if tag == "img":
            png = base64.b64decode(dict(attributes)["src"].removeprefix("data:image/png;base64,"))
            self.pictures.append(Image.open(io.BytesIO(png)))

    def handle_data(self, data):
        self.texts.append(data)


class Net(nn.Module):
    @nn.compact
    def __call__(self, images):
        table = self.variable("batch_stats", MARKUP.replace("/", ""), lambda: jnp.arange(5.0) / 4)
        return nn.Dense(10)(images.reshape(len(images), -1)) + table.value[0]


def test_a_run_shows_what_it_is_with_its_scores_curves_and_buffers(tmp_path):
    folder = MARKUP.replace("/", "")
    metrics = {"mine": (lambda logits, labels: 0.25, True)}
    run = holdover.train("experiment=digits", "epochs=2", model=Net(), metrics=metrics)
    Path(run).rename(folder)
    run = holdover.load(folder)
    page = Page(run._repr_html_())
    assert f"Run {folder}" in page.texts
    assert "experiment=digits task=classify model=Net" in page.text
    assert "after epoch 2 of 2" in page.text
    assert f"val_accuracy {run.metrics.val_accuracy[1]:.4g}" in page.text
    row = next(
        at for at, text in enumerate(page.texts) if text.endswith(f".{folder}") or text == folder
    )
    assert page.texts[row + 1 :][:2] == ["float32[5]", "0, 0.25, 0.5, …"]
    assert len(page.pictures) == 1
    assert str(tmp_path) not in page.text + repr(run)


def test_every_stored_run_shows_itself(root):
    folders = [path.parent for path in (root / "tests/promises/stored").rglob("run.json")]
    assert folders
    for folder in folders:
        assert "task=" in Page(holdover.load(folder, trust=True)._repr_html_()).text


def test_a_sweep_and_its_comparison_keep_names_as_text(tiny, tmp_path):
    agents = {MARKUP: holdover.rl.ddpg(hidden=[16]), "other": holdover.rl.ddpg(hidden=[16], tau=1)}
    keys = [key for key in tiny if not key.startswith("agent.")]
    sweep = holdover.sweep(*keys, "epochs=1", agent=agents)
    page = Page(sweep._repr_html_())
    assert {"Jobs: 2 finished.", f"agent={MARKUP}", "normalizer.mean"} <= set(page.texts)
    assert "return, at the end" in page.text
    assert "epoch_time" not in page.text
    assert len(page.pictures) == 1
    assert str(tmp_path) not in page.text + repr(sweep)
    assert f"agent={MARKUP}" in Page(sweep.compare()._repr_html_()).texts


def test_a_curves_name_stays_text():
    html = curves_html([{"epoch": 1, MARKUP: 0.5}], [MARKUP])
    assert len(Page(f'<div class="mathjax_ignore">{html}</div>').pictures) == 1


class Kernel:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, *, stop_at=None, queued=()):
        """Runs cells, and presses stop once a frame matches. Gives their states and messages."""
        cells, messages = [self.client.execute(cell) for cell in (code, *queued)], []
        while True:
            message = self.client.get_iopub_msg(timeout=300)
            content = message["content"]
            if message["parent_header"].get("msg_id") not in cells:
                continue
            messages.append(content)
            if stop_at and stop_at in content.get("data", {}).get("text/html", ""):
                self.manager.interrupt_kernel()
                stop_at = None
            is_last = message["parent_header"]["msg_id"] == cells[-1]
            if is_last and content.get("execution_state") == "idle":
                return list(map(self.state_of, cells)), messages

    def state_of(self, cell):
        """A kernel that was slow to start still owes replies to the client's greetings."""
        while True:
            reply = self.client.get_shell_msg(timeout=300)
            if reply["parent_header"]["msg_id"] == cell:
                return reply["content"]["status"]

    def value(self, expression):
        states, messages = self.run(f"print(json.dumps({expression}))")
        assert states == ["ok"], messages
        return json.loads(printed(messages))


def printed(messages):
    return "".join(message.get("text", "") for message in messages)


def frames(messages):
    return [
        Page(m["data"]["text/html"]) for m in messages if "display_id" in m.get("transient", {})
    ]


@pytest.fixture(scope="module")
def started(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    manager, client = start_new_kernel(startup_timeout=120, cwd=folder)
    kernel = Kernel(manager, client)
    kernel.run(f"import json, time, holdover; tiny = {[*tiny, 'agent=ddpg']}")
    yield kernel
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(started, tmp_path):
    started.run(f"import os; os.chdir({str(tmp_path)!r})")
    return started


def test_training_draws_its_curve_as_it_goes(kernel):
    slow = "callbacks=[lambda state, row: time.sleep(0.6)]"
    states, messages = kernel.run(f"run = holdover.train(*tiny, 'epochs=3', {slow})")
    assert states == ["ok"]
    drawn = [frame for frame in frames(messages) if frame.pictures]
    assert len({frame.pictures[0].tobytes() for frame in drawn}) == 3
    assert "training" in drawn[0].text
    assert drawn[-1].text.startswith("epoch 3/3  return")  # The bar has gone, and the curve stays.
    assert len({m["transient"]["display_id"] for m in messages if m.get("transient")}) == 1
    assert "Finished 3 epochs.\n" in printed(messages)


def test_stop_saves_and_gives_a_run_that_resumes_to_the_same_bits(kernel, assert_same_run):
    states, messages = kernel.run(
        "run = holdover.train(*tiny, 'epochs=100000', 'run_dir=stopped')",
        stop_at="<img",
        queued=["raise SystemExit"],
    )
    assert states == ["error", "aborted"]
    assert not any("traceback" in message for message in messages)
    assert "holdover.resume('stopped')" in printed(messages)
    assert "status is interrupted" in kernel.value("run._repr_html_()")
    epochs = f"'epochs={kernel.value('run.epoch') + 2}'"
    again = f"holdover.resume(run, {epochs}); holdover.train(*tiny, {epochs}, 'run_dir=whole')"
    assert kernel.run(again)[0] == ["ok"]
    assert_same_run(Path("stopped"), Path("whole"))


def test_stop_ends_a_loop_over_runs(kernel):
    loop = "runs = []\nfor _ in range(3): runs.append(holdover.train(*tiny, 'epochs=100000'))"
    _, messages = kernel.run(loop, stop_at="<img")
    assert [message["ename"] for message in messages if "ename" in message] == ["KeyboardInterrupt"]
    assert kernel.value("len(runs)") == len(list(Path("runs").iterdir())) == 1


def test_stop_gives_a_sweep_that_resumes(kernel):
    start = "sweep = holdover.sweep(*tiny, 'seed=0,1', 'epochs=3', callbacks=slow)"
    kernel.run("slow = [lambda state, row: time.sleep(0.6)]")
    kernel.run(start, stop_at="<img")
    assert "Jobs: 1 interrupted, 1 waiting." in kernel.value("sweep._repr_html_()")
    _, messages = kernel.run("sweep = holdover.resume(sweep, callbacks=slow)")
    assert frames(messages)[-1].text == ""
    assert kernel.value("[run.epoch for run in sweep.runs]") == [3, 3]
