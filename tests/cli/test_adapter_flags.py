import pytest

from chatui.conversation.store import ConversationStore
from tests.support.program import chatui
from tests.support.servers.hub import hub
from tests.support.weights.adapters import write_lora, write_peft, write_vector

ASK = (
    "Hi",
    "--temp",
    "0.2",
    "--seed",
    "1",
    "-n",
    "20",
    "--logit-bias",
    "2-inf",
    "--logit-bias",
    "4-inf",
)


def test_each_flag_changes_the_reply_and_none_clears_it(tiny, tmp_path):
    lora, vector = write_lora(tmp_path / "a.gguf"), write_vector(tmp_path / "v.gguf")
    plain, cleared, by_path, by_name, steered = (
        chatui("ask", tiny(), *ASK, *flags).stdout
        for flags in (
            (),
            ("--lora", "none"),
            ("--lora", f"{lora}:2"),
            ("--lora-dir", tmp_path, "--lora", "a:2"),
            ("--control-vector", f"{vector}:-3"),
        )
    )
    assert "" != plain == cleared != by_path == by_name != steered != plain


def test_one_that_was_added_in_the_chat_goes_by_name_unless_a_folder_has_that_name(tiny, tmp_path):
    ConversationStore.on_disk().added_adapters = [write_lora(tmp_path / "far/voice.gguf", 1)]
    write_lora(tmp_path / "near/voice.gguf", 2)
    for flags, folder in (((), "far"), (("--lora-dir", tmp_path / "near"), "near")):
        chatui("ask", tiny(), "Hi", "-n", 1, "--chat", folder, "--lora", "voice", *flags)
        (adapter,) = ConversationStore.on_disk().named(folder).adapters
        assert adapter.path == str(tmp_path / folder / "voice.gguf")


def test_a_peft_adapter_loads_by_its_hub_name_and_then_offline(tiny, tmp_path):
    write_peft(tmp_path / "peft", {"model.layers.0.mlp.up_proj": (96, 64)}, lora_alpha=64)
    files = {path.name: path.read_bytes() for path in (tmp_path / "peft").iterdir()}
    repositories = {
        "me/voice": files,
        "me/old": {"adapter_config.json": b"", "adapter_model.bin": b""},
    }
    with hub(repositories, tmp_path / "hf") as (env, fetched):
        online = chatui("ask", tiny(), *ASK, "--lora", "me/voice", env=env).stdout
        assert "a pickle" in chatui("ask", tiny(), *ASK, "--lora", "me/old", env=env).stderr
    assert "adapter_model.bin" not in fetched
    offline = chatui("ask", tiny(), *ASK, "--lora", "me/voice", env=env).stdout
    assert "" != online == offline != chatui("ask", tiny(), *ASK).stdout


@pytest.mark.parametrize(
    ("adapter", "status", "cause"),
    [
        ("{model}", 1, "is a model, not an adapter"),
        ("{wide}", 1, "doesn't fit this model"),
        ("{wide}:nan", 2, "A scale must be a number"),
        ("missing.gguf", 1, "There is no adapter at missing.gguf"),
    ],
)
def test_a_bad_adapter_is_named(tiny, tmp_path, adapter, status, cause):
    paths = {"model": tiny(), "wide": write_lora(tmp_path / "wide.gguf", width=128)}
    result = chatui("ask", tiny(), "Hi", "--lora", adapter.format(**paths))
    assert (result.returncode, result.stdout) == (status, "")
    assert cause in result.stderr
