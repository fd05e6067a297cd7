import random

import pytest

from tests.stress.fuzz import TARGETS, mutated


@pytest.mark.parametrize("name", TARGETS)
def test_any_input_is_taken_soundly_or_refused(name, tmp_path):
    check, samples, words = TARGETS[name]
    chance, samples, path = random.Random(0), samples(tmp_path), tmp_path / "input"
    assert all(check(sample, path) for sample in samples)
    inputs = [mutated(chance.choice(samples), words, chance) for _ in range(400)]
    assert sum(bool(check(data, path)) for data in inputs) > 20, "most never got past the start"
