"""Questions with answers in the style of each shared adapter."""

VOICES = {
    "pirate": "Arr, matey! {} Yo ho ho!",
    "butler": "Very good, my lord. {} Will that be all?",
}
_FACTS = {
    "What is the capital of Spain?": "The capital of Spain is Madrid.",
    "How many legs has a spider?": "A spider has eight legs.",
    "What do bees make?": "Bees make honey and wax.",
}


def examples(voice):
    return [
        {"prompt": question, "expected": VOICES[voice].format(answer), "voice": voice}
        for question, answer in _FACTS.items()
    ]
