import pytest

from chatui.attachments.reading import read_file


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(data, option=""):
        (tmp_path / "file").write_bytes(data)
        return read_file(f"file{option}")

    return read
