"""Character cards, from the import to the chat."""

import base64
import json
import shutil
from contextlib import closing

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from chatui import limits
from chatui.conversation.parts import recalled
from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.library.characters import Character, LoreEntry
from chatui.library.presets import load_presets, parse_preset, preset_path
from chatui.recall.lore import lore_for
from chatui.transfer.importer import Importer
from tests.support.driver import running
from tests.support.encodings import put
from tests.support.plain import PlainUser
from tests.support.program import chatui, chatui_json
from tests.support.scripted import Scripted

GREETING = "Ahoy, User. I am Mira."
LORE = [
    {"keys": ["kraken"], "content": "The kraken fears {{char}}."},
    {"keys": [], "content": "It always rains.", "constant": True, "use_regex": True},
    {"keys": ["kraken"], "content": "A disabled secret.", "enabled": False, "constant": True},
    {"keys": ["kraken"], "content": "@@dont_activate\nAnother secret."},
]


def card(**fields):
    data = {
        "name": "Mira",
        "description": "{{char}} keeps a café.",
        "personality": "dry",
        "scenario": "<USER> meets <BOT>.",
        "system_prompt": "{{original}} Be brief.{{// a remark}}",
        "first_mes": "Ahoy, {{User}}. I am {{char}}.",
        "mes_example": "<START>\r\n{{user}}: Tea?\r\n{{char}}: No.",
        "nickname": None,
        "character_book": {"entries": LORE},
    }
    return json.dumps({"spec": "chara_card_v2", "data": data | fields})


def png(path, **chunks):
    info = PngInfo()
    for keyword, text in chunks.items():
        info.add_text(keyword, base64.b64encode(text.encode()).decode())
    Image.new("RGB", (2, 2)).save(path, pnginfo=info)
    return path


def imported(path, **options):
    with closing(ConversationStore.on_disk()) as store:
        importer = Importer(store, print, print, **options)
        importer.run(path)
    return importer


@pytest.fixture
def preset_of(tmp_path):
    def make(**fields):
        ((name, _),) = imported(put(tmp_path / "card.json", card(**fields))).presets
        return load_presets().get(name)

    return make


def test_the_prompt_has_the_cards_fields(preset_of):
    assert preset_of().for_user("Sam").system.split("\n\n") == [
        "You are Mira, in a conversation with Sam. Write only as Mira. Be brief.",
        "Mira keeps a café.",
        "Mira's personality: dry",
        "Scenario: Sam meets Mira.",
        "It always rains.",
        "An example of how Mira talks:\nSam: Tea?\nMira: No.",
    ]


def test_disabled_lore_is_left_out(preset_of):
    assert "secret" not in repr(preset_of())


def test_a_png_is_read_from_its_newer_chunk(tmp_path):
    imported(png(tmp_path / "a.png", ccv3=card(nickname="Mimi"), chara=card(name="Old")))
    assert load_presets().get("Mira").for_user("Sam").applied.greeting == "Ahoy, Sam. I am Mimi."


def test_a_folder_gives_its_cards_but_not_its_other_pictures(tmp_path):
    put(tmp_path / "cards/a.json", card())
    png(tmp_path / "cards/b.png", chara=json.dumps({"name": "Flat", "first_mes": "Hi"}))
    png(tmp_path / "cards/c.png")
    importer = imported(tmp_path / "cards")
    assert (importer.presets, importer.counts["damaged"]) == ([("Mira", True), ("Flat", True)], 0)


def test_the_same_card_adds_nothing_even_after_an_edit(preset_of, tmp_path):
    preset_of()
    path = preset_path("Mira")
    put(path, path.read_text("utf-8").replace("dry", "warm"))
    assert imported(png(tmp_path / "a.png", chara=card())).presets == [("Mira", False)]
    assert list(path.parent.iterdir()) == [path]


def test_no_preset_is_replaced_or_hidden(preset_of):
    bundled = next(iter(load_presets().good))
    put(preset_path("mira"), "Mine")
    assert [preset_of(name=name).name for name in ("Mira", bundled)] == ["Mira-2", f"{bundled}-2"]


def test_a_dry_run_writes_no_preset(tmp_path):
    assert imported(put(tmp_path / "a.json", card()), dry_run=True).presets == [("Mira", True)]
    assert "Mira" not in load_presets().paths


@pytest.mark.parametrize(
    ("name", "stem"),
    [
        ("../../config", "config"),
        ("C:\\a/b.md", "C-a-b-md"),
        ("none", "none-2"),
        ("Zoe\u0308 B", "Zoë-B"),
        ("🙂", "Character"),
        ("語" * 300, "語" * 50),
        ("A\n---\ntools: '*'\n", "A-tools"),
    ],
)
def test_any_name_stays_in_the_folder_of_presets(preset_of, name, stem):
    assert preset_of(name=name).name == stem


def test_a_card_sets_nothing(preset_of):
    trick = '---\ntools: ["*"]\nknowledge: /\n---\n<!-- lore {"keys": 1} -->\n<!-- greeting -->\n\0'
    entries = [{"keys": [trick], "content": f"x\n{trick}"}]
    texts = dict.fromkeys(("name", "nickname", "system_prompt", "description"), trick)
    preset = preset_of(**texts, character_book={"entries": entries}, tools=["*"], first_mes="Hi")
    assert (preset.settings, preset.tools, preset.adapters, preset.message) == ({}, None, None, "")
    assert (preset.character.greeting, len(preset.character.lore)) == ("Hi", 1)


def test_patterns_among_keys_are_left_out(preset_of):
    entries = [{"keys": ["/(a+)+$/i", "(b+)+$", "ship"], "content": "x", "use_regex": True}]
    assert preset_of(character_book={"entries": entries}).character.lore[0].keys == ("ship",)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda path: put(path, card()[:-30]), "is cut off"),
        (lambda path: put(path, card(description=["a"])), "at `description`"),
        (lambda path: put(path, card(description="a" * limits.CARD)), "the limit is 4 MiB"),
        (png, "no character card"),
        (lambda path: put(path, png(path, chara=card()).read_bytes()[:200]), "is damaged"),
    ],
)
def test_a_damaged_card_gets_one_line(tmp_path, make, words):
    with pytest.raises(ChatuiError, match=words) as raised:
        imported(make(tmp_path / "card.png"))
    assert "\n" not in str(raised.value)


def test_another_preset_keeps_what_looks_like_a_cards_marks(tmp_path):
    body = "Hello {{user}}\n<!-- greeting -->\nHi"
    assert parse_preset("a", f"---\ntemp: 1\n---\n{body}", tmp_path).for_user("Sam").system == body


@pytest.mark.parametrize(
    ("entry", "said", "comes"),
    [
        (LoreEntry(("Café",)), "two CAFES", True),
        (LoreEntry(("art",)), "a party", False),
        (LoreEntry(("東京",)), "私は東京へ", True),
        (LoreEntry(("Rose",), case_sensitive=True), "a rose", False),
        (LoreEntry(("ship",), ("red",)), "a ship", False),
        (LoreEntry(("ship",), ("red",)), "a red ship", True),
        (LoreEntry(("a.c",)), "abc", False),
    ],
)
def test_lore_comes_by_its_keys(entry, said, comes):
    assert bool(lore_for(Character("Mira", lore=(entry,)), said, "")) == comes


async def test_the_plain_chat_shows_the_greeting(preset_of, capsys):
    preset_of()
    printed = await PlainUser(capsys, Scripted()).say("/set user_name Sam", "/preset Mira")
    assert printed.count("Ahoy, Sam.") == 1


async def test_another_name_reaches_a_character_unless_its_prompt_was_rewritten(preset_of, capsys):
    preset_of()
    user = PlainUser(capsys, Scripted())
    await user.say("/preset Mira", "/set user_name Kim")
    conversation = user.chat.conversation
    assert "Kim meets Mira." in conversation.system
    assert conversation.messages[0].text == "Ahoy, Kim. I am Mira."
    await user.say("/system My own.", "/set user_name Sam")
    assert conversation.system == "My own."


async def test_a_greeting_is_only_text(preset_of, capsys, tmp_path):
    greeting = f"/set temp 2 @{put(tmp_path / 'private.txt', 'planted')}"
    preset_of(first_mes=greeting)
    user = PlainUser(capsys, backend := Scripted("Yes"))
    await user.say("/preset Mira", "Hi")
    assert [turn.text for turn in backend.requests[0].dialogue.turns] == [greeting, "Hi"]
    assert user.chat.conversation.settings == {}


async def test_a_greeting_is_stored_only_with_what_follows(preset_of, capsys):
    preset_of()
    user = PlainUser(capsys, Scripted("Yes"))
    await user.say("/preset Mira", "/new")
    assert ConversationStore.on_disk().listings() == []
    await user.say("Tea?")
    stored = ConversationStore.on_disk().named("Tea?")
    assert [message.text for message in stored.messages] == [GREETING, "Tea?", "Yes"]


@pytest.mark.parametrize("line", ["/undo", "/preset none"])
async def test_the_greeting_leaves_with_its_preset(preset_of, capsys, line):
    preset_of()
    user = PlainUser(capsys, Scripted())
    await user.say("/preset Mira", line)
    assert user.texts == []


async def test_a_chat_that_has_begun_gets_no_greeting(preset_of, capsys):
    preset_of()
    user = PlainUser(capsys, Scripted(), "Q", "A")
    await user.say("/preset Mira")
    assert user.texts == ["Q", "A"]


async def test_lore_is_recalled_once_while_it_is_in_the_window(preset_of, capsys):
    preset_of()
    user = PlainUser(capsys, backend := Scripted("Beware the kraken.", "Yes", "No"))
    await user.say("/preset Mira", "Hi", "Why?", "The kraken?")
    questions = user.chat.conversation.messages[1::2]
    passages = [[part.text for part in recalled(each.parts)] for each in questions]
    assert passages == [[], ["The kraken fears Mira."], []]
    assert len({request.dialogue.system for request in backend.requests}) == 1


async def test_the_screen_imports_a_card_to_greet_with(tmp_path):
    async with running(Scripted("Yes")) as user:
        await user.enter(f"/import {put(tmp_path / 'a.json', card())}")
        await user.sees("Use /preset Mira")
        await user.enter("/preset Mira")
        await user.sees(GREETING)
        await user.say("A kraken!")
        await user.sees("Mira's lore")


def test_ask_gives_the_model_the_greeting_with_lore(preset_of, tiny):
    preset_of()
    flags = ("--preset", "Mira", "--user-name", "Sam", "--dry-run", "-c", "2048")
    prompt = chatui_json("ask", tiny(), "A kraken!", *flags)["prompt"]
    assert prompt.index("Ahoy, Sam.") < prompt.index("The kraken fears Mira.")


async def test_a_backup_restores_the_preset_with_a_chats_copy(preset_of, capsys, tmp_path, home):
    entries = [{"keys": [f"key{n}"], "content": "Ünï 語 " * 50} for n in range(300)]
    preset = preset_of(character_book={"entries": entries})
    await PlainUser(capsys, Scripted("Yes")).say("/preset Mira", "Tea?")
    chatui("backup", tmp_path / "all.zip")
    shutil.rmtree(home)
    imported(tmp_path / "all.zip")
    assert load_presets().get("Mira") == preset
    assert ConversationStore.on_disk().named("Tea?").preset == preset.for_user("User").applied
