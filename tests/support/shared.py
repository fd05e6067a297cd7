"""Reference data that lies beside the checkout, where there is any."""

import json
from pathlib import Path

import pytest

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_REPLY_OPENING = (1, 520, 9531, 198)
ROOT = Path(__file__).parents[2]
DATA = ROOT.parent / "shared" / "data"


def shared(name):
    if not (DATA / name).exists():
        pytest.skip(f"the reference data ../shared/data/{name} is not here")
    return DATA / name


def shared_json(name):
    return json.loads(shared(name).read_text(encoding="utf-8"))
