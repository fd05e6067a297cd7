"""The inspector and the context view, on real llama.cpp."""

from tests.support.conversations import stored
from tests.support.driver import running
from tests.support.rig import Rig


async def test_a_token_is_inspected_and_an_alternative_makes_a_branch(tiny):
    rig = Rig(tiny())
    rig.script("[b] one\ntwo 歪")
    async with running(rig, model=rig.adapters.model_path, flags={"max_tokens": 30}) as user:
        await user.say("Hi")
        await user.press("shift+tab", "i")
        await user.sees("How sure it was", "[b] one↵", "two ··歪", "← written")
        await user.press("down", "right")
        inspector = user.app.screen
        cursor, logprobs = inspector._tokens.cursor, inspector._inspection.logprobs
        assert logprobs[cursor].chosen.piece == b"w"
        key, choice = next((n, c) for n, c in enumerate(logprobs[cursor].top, 1) if c.token > 6)
        await user.press(str(key))
        await user.sees("‹ 2/2 ›")
        await user.until(lambda: not user.pane.chat.busy)
        reply = user.pane.chat.conversation.messages[-1]
    assert reply.text.startswith("[b] one\nt")
    assert reply.sampled.tokens[cursor] == choice.token


async def test_the_context_view_lists_the_messages_and_the_prompt(tiny):
    rig = Rig(tiny())
    rig.script("Hello")
    async with running(rig, model=rig.adapters.model_path, size=(80, 40)) as user:
        await user.enter("/system Be [b]rief.")
        await user.say("Hi")
        await user.enter("/pin")
        await user.sees("pinned")
        await user.paste("And now")
        await user.press("ctrl+l")
        await user.sees(
            "of 4,096 tokens", "System", "pinned   Hello", "draft    And now", "Template"
        )
        await user.sees("<|im_start|>system", "Be [b]rief.<|im_end|>", "<|im_start|>assistant")


async def test_the_context_view_says_what_the_next_message_will_push_out(tiny):
    rig, conversation = Rig(tiny(), ctx_size=128), stored(*["z" * 25] * 4)
    async with running(rig, conversation, model=rig.adapters.model_path) as user:
        await user.press("ctrl+l")
        await user.sees("2 more will be dropped")


async def test_the_context_view_does_not_take_a_withdrawn_summary_for_dropped_messages(tiny):
    rig, conversation = Rig(tiny()), stored(*"abcdef")
    rig.script("Gist")
    async with running(rig, conversation, model=rig.adapters.model_path) as user:
        await user.say("/compact")
        user.pane.chat.delete(0)
        await user.press("ctrl+l")
        await user.sees("of 4,096 tokens", "Template")
        assert "dropped" not in user.screen


async def test_a_tab_that_is_first_shown_later_gets_its_figures(tiny):
    rig, _ = Rig(tiny()), stored("Question", "Answer")
    async with running(rig, model=rig.adapters.model_path) as user:
        await user.press("ctrl+o", "t")
        await user.sees("Answer")
        await user.until(lambda: user.pane.status.used)
