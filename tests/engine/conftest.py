import asyncio

import pytest

from chatui.engine.sampling.speculation import Speculator


@pytest.fixture(autouse=True)
def requests_arrive_in_order(monkeypatch):
    """A chat checks its adapters in a thread before it sends a request.

    A tiny model can write a whole reply while that thread waits for a core, so here the check is
    made on the spot, and the step at which a request arrives is the same in every run.
    """

    async def on_the_spot(function, *arguments, **options):
        return function(*arguments, **options)

    monkeypatch.setattr(asyncio, "to_thread", on_the_spot)


@pytest.fixture
def always_guessing(monkeypatch):
    """The last drafter's guesses are all checked, whatever the clock says of them."""

    def draft(speculator, most):
        guesses = speculator.drafters[-1].guesses() if speculator.drafters else ()
        return [guess.token for _, guess in zip(range(min(most, 3)), guesses, strict=False)]

    monkeypatch.setattr(Speculator, "draft", draft)
