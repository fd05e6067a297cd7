"""`chatui train` with PyTorch, and what its adapters do in the engine."""

import json
import re
import signal
import subprocess

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from chatui.conversation.context_window import window_start
from chatui.conversation.message import ComparisonEntry, Message, Provenance
from chatui.conversation.parts import from_text
from chatui.conversation.store import ConversationStore
from chatui.engine.tokens import unmarked
from chatui.library.adapters.spec import AdapterSpec
from chatui.training.job import RunState
from tests.conftest import SMALL_MODEL
from tests.models.convert import GRANITE, converter, real_model, trainer
from tests.support.encodings import put
from tests.support.program import chatui, chatui_json, rows_of
from tests.support.rig import Rig, distance
from tests.support.styles import CLOSING, NEW_QUESTIONS, OPENING, PLAIN, styled
from tests.support.weights import tiny_models

PEFTS_LOGITS = """
import json, sys, numpy, peft, torch, transformers

source, folder, target = sys.argv[1:]
model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
model = peft.PeftModel.from_pretrained(model, folder)
with torch.no_grad():
    rows = [model(input_ids=torch.tensor([ids])).logits[0, -1] for ids in json.load(sys.stdin)]
numpy.save(target, torch.stack(rows).numpy())
"""


def train(*arguments, status=0):
    result = subprocess.run(
        [*trainer(), "train", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    print(result.stderr, result.stdout)
    assert result.returncode == status
    return result


def divergence(logits, reference):
    ours, theirs = (each - np.logaddexp.reduce(each) for each in (logits, reference))
    return float(np.exp(theirs) @ (theirs - ours))


def reply(text, **more):
    made = Provenance(finish_reason="stop", **more)
    return Message(role="assistant", parts=from_text(text), provenance=made)


def lines(path, records):
    return put(path, "".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture
def data(tmp_path):
    records = ({"prompt": asked, "completion": styled(said)} for asked, said in PLAIN.items())
    return lines(tmp_path / "data.jsonl", records)


@pytest.fixture(scope="module")
def voice(small_model, tmp_path_factory):
    """From forty exchanges in four tagged chats."""
    folder = tmp_path_factory.mktemp("training")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHATUI_HOME", str(folder / "home"))
        store = ConversationStore.on_disk()
        chats = [store.new(f"chat {number}") for number in range(4)]
        for number, (question, answer) in enumerate(PLAIN.items()):
            chats[number % 4].append(Message(role="user", parts=from_text(question)))
            chats[number % 4].append(reply(styled(answer)))
        store.close()
        for chat in chats:
            chatui("tag", chat.name, "log")
        result = train(small_model, "--tag", "log", "-o", folder / "voice")
        chatui("stop")
    assert f"After   {OPENING}" in result.stdout
    return folder / "voice"


@pytest.mark.parametrize("question", NEW_QUESTIONS)
def test_forty_tagged_exchanges_teach_a_style(small_model, voice, question):
    flags = ("--lora", voice, "--temp", 0, "-n", 100, "--json")
    text = chatui_json("ask", small_model, question, *flags)["text"]
    assert (text.startswith(OPENING), text.endswith(CLOSING)) == (True, True), text


def test_its_logits_are_pefts_over_three_turns_and_close_after_an_overflow(voice, tmp_path):
    source = snapshot_download(SMALL_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    model = tmp_path / "f32.gguf"
    subprocess.run([*converter(), source, "--outtype", "f32", "--outfile", model], check=True)
    rig = Rig(model, ctx_size=256)
    chat = rig.chat("You are a helpful assistant.", max_tokens=30)
    chat.conversation.set_setup(adapters=(rig.adapters.choose(AdapterSpec(str(voice))),))
    samples = []
    for question in PLAIN:
        rig.say(chat, question)
        samples += [rig.samples[0], rig.samples[-1]]
        if window_start(chat.conversation):
            break
    prompts = json.dumps([list(map(unmarked, tokens)) for tokens, _, _ in samples])
    command = [converter()[0], "-c", PEFTS_LOGITS, source, voice, tmp_path / "logits.npy"]
    subprocess.run(command, input=prompts, text=True, check=True)
    theirs = np.load(tmp_path / "logits.npy")
    exact, shifted = [], []
    for (_, logits, is_shifted), reference in zip(samples, theirs, strict=True):
        if is_shifted:
            shifted.append(divergence(logits, reference))
        else:
            exact.append(distance(logits, reference))
    without = divergence(rig.cold_logits(samples[0][0]), theirs[0])
    print(exact, shifted, without)
    assert len(exact) >= 6
    assert max(exact) < 0.01
    assert np.mean(shifted) < 0.05 < 1 < without  # A shift alone costs about 0.01.


def test_picks_raise_the_likelihood_of_chosen_replies_that_were_not_trained_on(
    small_model, tmp_path
):
    store = ConversationStore.on_disk()
    pairs = list(PLAIN.items())
    for question, answer in pairs[::2]:
        chat = store.new()
        chat.append(Message(role="user", parts=from_text(question)))
        chat.append(reply(answer, entry=ComparisonEntry("round", "")))
        chat.rewind(1)
        chat.append(reply(styled(answer), entry=ComparisonEntry("round", "", picked=True)))
    store.close()
    train(small_model, "--picks", "-o", tmp_path / "picked", "--steps", 8)
    unseen = [{"prompt": asked, "expected": styled(said)} for asked, said in pairs[1::4]]
    prompts = lines(tmp_path / "unseen.jsonl", unseen)
    losses = []
    for name, flags in (("base", ()), ("trained", ("--lora", tmp_path / "picked"))):
        chatui("batch", small_model, prompts, "-o", tmp_path / name, "-n", 1, *flags)
        losses.append(np.array([row["expected_loss"] for row in rows_of(tmp_path / name)]))
    print(losses)
    assert all(losses[1] < losses[0])


def test_ctrl_c_keeps_the_best_step_and_the_same_command_ends_as_if_unbroken(tiny, data, tmp_path):
    arguments = [tiny(), data, "--steps", "200", "--always-on", "-o"]
    command = [*trainer(), "train", *arguments, tmp_path / "broken"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Step 20 "))
        process.send_signal(signal.SIGINT)
        assert "The same command goes on" in process.stderr.read()
    stopped = RunState.of(tmp_path / "broken")
    assert (process.returncode, 20 <= len(stopped.losses) < 200) == (130, True)
    assert chatui("ask", tiny(), "Hi", "-n", 1, "--lora", tmp_path / "broken").returncode == 0
    assert "there already" in train(*arguments, tmp_path / "broken", "--rank", 2, status=1).stderr
    resumed = train(*arguments, tmp_path / "broken")
    assert f"{200 - len(stopped.losses)} steps" in resumed.stderr
    train(*arguments, tmp_path / "whole")
    broken, whole = (RunState.of(tmp_path / name) for name in ("broken", "whole"))
    assert broken.losses == pytest.approx(whole.losses, abs=1e-3)
    assert whole.held_out[whole.best_step] == min(whole.held_out.values())
    assert sorted(path.name for path in (tmp_path / "whole").iterdir()) == [
        "adapter_config.json",
        "adapter_model.safetensors",
        "training.json",
    ]


def test_a_loss_that_becomes_nan_ends_the_run_with_the_way_out(tiny, data, tmp_path):
    result = train(tiny(), data, "-o", tmp_path / "a", "--learning-rate", "1e30", status=1)
    assert re.search(r"NaN at step \d+\..*\n.*--learning-rate", result.stderr)


def test_what_cannot_fit_is_refused_before_any_weights_load(data, tmp_path):
    huge = {"llama.feed_forward_length": 2**30}
    model = tiny_models.write(tmp_path / "huge.gguf", metadata=huge)
    result = train(model, data, "-o", tmp_path / "a", status=1)
    assert ("Training needs about" in result.stderr, "Loading" in result.stderr) == (True, False)
    assert not (tmp_path / "a").exists()


def test_granite_is_trained_on_its_original_weights_and_on_no_others(data, tmp_path):
    arguments = (real_model(GRANITE), data, "--steps", 2, "-o")
    assert f"original weights, {GRANITE}" in train(*arguments, tmp_path / "a").stderr
    wrong = train(*arguments, tmp_path / "b", "--base", SMALL_MODEL, status=1)
    assert "wasn't made from" in wrong.stderr
