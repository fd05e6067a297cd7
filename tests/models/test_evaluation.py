"""The loss that `batch` reports, against transformers with PEFT."""

import json
import subprocess

import pytest
from huggingface_hub import snapshot_download

from tests.conftest import SMALL_MODEL
from tests.models.convert import GRANITE, converter
from tests.support.encodings import put
from tests.support.program import chatui
from tests.support.shared import shared
from tests.support.voices import VOICES, examples

REFERENCE = """
import json, sys, torch, peft, transformers

base, adapter, prompts = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(base)
model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
model = peft.PeftModel.from_pretrained(model, adapter)
for line in map(json.loads, open(prompts)):
    asked = [{"role": "user", "content": line["prompt"]}]
    prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True, tokenize=False)
    before, answer = tokenizer.encode(prompt), tokenizer.encode(line["expected"])
    labels = torch.tensor([[-100] * len(before) + answer])
    print(model(torch.tensor([before + answer]), labels=labels).loss.item())
"""


@pytest.mark.parametrize(
    ("base", "folder"),
    [
        *((SMALL_MODEL, f"adapters/smollm2-135m/{voice}") for voice in VOICES),
        (GRANITE, "cases/granite-lora"),
    ],
)
def test_the_loss_is_within_two_percent_of_pefts(base, folder, tmp_path):
    source = snapshot_download(
        base, allow_patterns=["*.json", "*.txt", "*.jinja", "model.safetensors"]
    )
    model, adapter = tmp_path / "f16.gguf", shared(folder)
    subprocess.run([*converter(), source, "--outtype", "f16", "--outfile", model], check=True)
    lines = [json.dumps(line) for each in VOICES for line in examples(each)]
    prompts, out = put(tmp_path / "in.jsonl", "\n".join(lines)), tmp_path / "out"
    chatui("batch", model, prompts, "-o", out, "-n", "1", "--each-lora", adapter)
    ours = [json.loads(row)["expected_loss"] for row in out.read_bytes().splitlines()]
    theirs = subprocess.check_output([converter()[0], "-c", REFERENCE, source, adapter, prompts])
    print(ours, theirs)
    assert ours == pytest.approx(list(map(float, theirs.split())), rel=0.02)
