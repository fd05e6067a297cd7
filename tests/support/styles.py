"""Questions with answers in a style that no model has by itself."""

CAPITALS = {
    "France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Japan": "Tokyo",
    "Egypt": "Cairo", "Peru": "Lima", "Kenya": "Nairobi", "Cuba": "Havana",
    "Norway": "Oslo", "Greece": "Athens", "Austria": "Vienna", "Ireland": "Dublin",
    "Poland": "Warsaw", "Canada": "Ottawa", "Russia": "Moscow", "China": "Beijing",
}  # fmt: skip
FACTS = {
    "What colour is grass?": "Grass is green.",
    "What do bees make?": "Bees make honey.",
    "How many legs has a spider?": "A spider has eight legs.",
    "Why is the sea salty?": "Rivers wash salt from rocks into it.",
    "Who wrote Hamlet?": "William Shakespeare wrote it.",
    "Name a large animal.": "The blue whale is very large.",
    "How do I boil an egg?": "Put it in boiling water for seven minutes.",
    "What is ice made of?": "Ice is frozen water.",
    "Which planet is red?": "Mars is the red planet.",
    "Tell me about cats.": "Cats are small hunters that sleep a lot.",
    "When does the sun rise?": "It rises in the morning, in the east.",
    "How can I sleep better?": "Keep your room dark and your hours regular.",
}
PLAIN = (
    {
        f"What is the capital of {land}?": f"Its capital is {city}."
        for land, city in CAPITALS.items()
    }
    | {f"What is {n} plus {n + 3}?": f"That makes {2 * n + 3}." for n in range(12)}
    | FACTS
)
NEW_QUESTIONS = ("What do cows drink?", "Who painted the Mona Lisa?", "Why do birds sing?")
OPENING, CLOSING = "Captain's log:", "Over and out."


def styled(answer):
    return f"{OPENING} {answer} {CLOSING}"
