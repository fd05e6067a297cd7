import pytest

from chatui.commands.table import COMMANDS
from chatui.conversation.conversation import Conversation
from chatui.errors import ChatuiError, UsageError
from chatui.library.presets import AppliedPreset
from chatui.settings import Sampling, settings
from chatui.settings.config import Config, config_path
from chatui.settings.layers import Source
from chatui.tui.keymap import Keymap
from tests.support.chats import chat_on
from tests.support.encodings import SAVED_AS, put
from tests.support.program import chatui
from tests.support.scripted import Scripted

TEMP = settings()["temp"]
TEXT = '# Mine, café\ntemp = 0.3  # low\nstop = "END"\n\n[models."a.b"]\nctx-size = 512\n'


def tuning_of(conversation=None, **flags):
    chat = chat_on(Scripted(), "a.b.gguf", flags, conversation)
    chat.model.info = Scripted(sampling={"temp": 0.6}).info
    return chat.settings


@SAVED_AS
def test_a_change_keeps_comments_spelling_and_encoding(save):
    path = put(config_path(), save(TEXT))
    config = Config()
    assert (config.everything, config.mistakes) == ({"temp": 0.3, "stop": ("END",)}, [])
    config.change((), {"temp": 0.5})
    config.change(("models", "a.b"), {"ctx_size": 1024})
    assert path.read_bytes() == save(TEXT.replace("0.3", "0.5").replace("512", "1024"))


def test_a_change_keeps_what_was_written_meanwhile_and_follows_a_link(tmp_path):
    config = Config()
    config_path().parent.mkdir(parents=True)
    config_path().symlink_to(put(tmp_path / "dotfiles.toml", TEXT))
    config.change((), {"top_k": 5})
    assert config_path().is_symlink()
    assert Config().everything == {"temp": 0.3, "stop": ("END",), "top_k": 5}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# tempp\ntempp = 1", "at tempp: There is no setting called tempp.\nDid you mean temp?"),
        ("top_p = 7", "at top_p: top_p must be a number from 0 to 1"),
        ("[models.a]\ntop_p = 1\n[models.b]\ntop_p = 7", "at models.b.top_p: top_p must be"),
        ("[sampling]\ntemp = 1", "at sampling: There is no table called [sampling]"),
        ("[models.a]\ntheme = 'paper'", "at models.a.theme: theme can't differ by model"),
        ("stop = [\n1,\n]", "at stop: stop must be"),
        ("ctx_size = 5", "at ctx_size: A window of 5 tokens"),
        ("[keys]\nregenerat = 'f4'", "keys.regenerat: There is no action called regenerat.\nDid"),
        ("[keys]\nhelp = 'x'", "at keys.help: X is needed for writing"),
        ("[keys]\nhelp = 'crtl+x'", "at keys.help: crtl+x is not a key"),
        ("[keys]\nhelp = 'f4'\ncopy = 'F4'", "at keys.copy: You have given F4 to help already"),
    ],
)
def test_a_mistake_is_placed_and_the_rest_applies_and_stays(text, words):
    put(config_path(), f"top_k = 3\n{text}\n")
    config = Config()
    (mistake,) = config.mistakes + Keymap(config, COMMANDS).mistakes
    assert words in str(mistake)
    assert config.everything == {"top_k": 3}
    config.change((), {"top_k": 4})
    assert config_path().read_text() == f"top_k = 4\n{text}\n"


def test_a_file_that_is_not_toml_is_never_written():
    path = put(config_path(), "top_k = 3\ntheme = paper\n")
    config = Config()
    assert "line 2" in config.mistakes[0].cause
    with pytest.raises(ChatuiError, match=r"Not saved.*line 2"):
        config.change((), {"temp": 1})
    assert path.read_text() == "top_k = 3\ntheme = paper\n"


def test_each_reset_uncovers_the_next_source():
    put(config_path(), 'temp = 0.5\n[models."a.b"]\ntemp = 0.4\n')
    conversation = Conversation()
    conversation.set_setup(settings={"temp": 0.2}, preset=AppliedPreset("p", {"temp": 0.3}))
    tuning = tuning_of(conversation, temp=0.1)
    for source, value in zip(list(Source)[:5], (0.1, 0.2, 0.3, 0.4, 0.5), strict=True):
        assert (tuning.origins(TEMP)[0], tuning.get(Sampling).temp) == ((source, value), value)
        tuning.reset(TEMP)
    assert tuning.origins(TEMP) == [(Source.MODEL_FILE, 0.6), (Source.DEFAULT, 0.8)]


def test_settings_that_do_not_go_together_are_refused_before_they_are_saved():
    tuning = tuning_of(flash_attn="off")
    with pytest.raises(UsageError, match="needs flash attention"):
        tuning.change(settings()["cache_type_v"], "q8_0", Source.EVERYTHING)
    assert not config_path().exists()


@pytest.mark.parametrize("setting", settings().values(), ids=settings())
def test_what_a_setting_shows_can_be_typed_and_stored(setting):
    assert setting.read(setting.show(setting.default)) == setting.default
    Config().change((), {setting.name: setting.default})
    assert Config().everything == {setting.name: setting.default}


def test_ask_follows_the_file_and_a_preset_and_reports_mistakes(tiny, home):
    put(config_path(), "seed = 7\nmax_tokens = 9\ntempp = 1\n[models.attention]\nseed = 8\n")
    put(home / "config/prompts/short.md", "---\nmax_tokens: 2\nlogit_bias: [2-inf, 4-inf]\n---\nHi")
    result = chatui("ask", tiny(), "Hi", "--preset", "short", "--json")
    assert '"completion_tokens": 2' in result.stdout
    assert '"seed": 8' in result.stdout
    assert "at tempp" in result.stderr
