"""Where chatui keeps its files."""

import os
from pathlib import Path

import platformdirs

_PLATFORM = platformdirs.PlatformDirs("chatui", appauthor=False)


def _folder(name: str, default: Path) -> Path:
    home = os.environ.get("CHATUI_HOME")
    return Path(home).expanduser().absolute() / name if home else default


def config() -> Path:
    return _folder("config", _PLATFORM.user_config_path)


def data() -> Path:
    return _folder("data", _PLATFORM.user_data_path)


def cache() -> Path:
    return _folder("cache", _PLATFORM.user_cache_path)


def logs() -> Path:
    return _folder("logs", _PLATFORM.user_log_path)


def engines() -> Path:
    return _folder("engines", _PLATFORM.user_state_path / "engines")


def bundled(name: str) -> Path:
    """A data folder that ships with chatui: inside the wheel, beside the package in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name
