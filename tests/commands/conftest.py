from functools import partial

import pytest

from tests.support.plain import PlainUser


@pytest.fixture
def plain(capsys, tmp_path, monkeypatch):
    """Opens a plain chat on a backend, after some earlier lines."""
    monkeypatch.chdir(tmp_path)
    return partial(PlainUser, capsys)
