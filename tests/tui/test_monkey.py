"""Random input, and the crashes that it has found."""

import asyncio

import pytest
from rich.style import Style
from textual.command import CommandList
from textual.events import Click
from textual.widgets import OptionList

from chatui.commands.table import COMMANDS
from tests.stress import monkey
from tests.support.driver import running
from tests.support.scripted import Scripted


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_random_keys_clicks_and_resizes_never_crash_the_app(seed):
    assert monkey.run(seed, steps=150)["while loading"]


async def test_a_line_can_be_cut_and_a_paste_undone_in_a_low_terminal():
    async with running(Scripted(), size=(120, 6)) as user:
        await user.paste("x" * 5000)
        await user.press("ctrl+k", "ctrl+u")
        await user.paste("one\ntwo\nthree\nfour")
        await user.press("ctrl+underscore")
        assert not user.pane.composer.text


async def test_a_dialog_survives_having_no_room_and_being_closed_twice():
    async with running(Scripted(), size=(20, 5)) as user:
        await user.press("f2", "pageup", "pagedown")
        dialog = user.app.screen
        dialog.dismiss()
        dialog.dismiss()
        await user.pilot.pause()
        assert user.app.screen is user.main


@pytest.mark.parametrize("action", ["page_up", "page_down"])
async def test_the_palette_can_be_paged_before_its_list_is_laid_out(action):
    async with running(Scripted()) as user:
        user.key("ctrl+p")
        async with asyncio.timeout(30):
            while not any(found.highlighted == 0 for found in user.app.screen.query(CommandList)):
                await asyncio.sleep(0)
        await user.app.screen.run_action(f"command_list('{action}')")
        await user.sees("/settings ")
        await user.press("pagedown")
        assert user.app.screen.query_one(CommandList).highlighted > 1


@pytest.mark.parametrize("key", ["f2", "ctrl+p"])
async def test_a_click_on_a_row_that_has_just_gone_does_nothing(key):
    async with running(Scripted()) as user:
        await user.press(key)
        dialog = user.app.screen
        listing = dialog.query_one(OptionList)
        await user.until(lambda: listing.highlighted is not None)
        if key == "ctrl+p":  # The palette fills in batches.
            await user.until(lambda: listing.option_count == len(COMMANDS))
        # Until it is laid out, a click at its place is one beside the palette, and closes that.
        await user.until(lambda: dialog.get_widget_at(*listing.content_region.offset)[0] is listing)
        before, gone = listing.highlighted, Style.from_meta({"option": listing.option_count})
        x, y = listing.content_region.offset
        listing.post_message(Click(listing, 0, 0, 0, 0, 1, False, False, False, x, y, gone))
        await user.pilot.pause()
        assert (user.app.screen, listing.highlighted) == (dialog, before)
