"""Commands that install something beside chatui, as the user's own shell spells them."""

import shlex
import sys

LIBRARY = "llama-cpp-python==0.3.38"


def pip_install(arguments: str, cmake: str = "") -> str:
    """On Windows it is for PowerShell."""
    if sys.platform == "win32":
        start = f'$env:CMAKE_ARGS="{cmake}"; ' * bool(cmake) + f'& "{sys.executable}"'
    else:
        start = f'CMAKE_ARGS="{cmake}" ' * bool(cmake) + shlex.quote(sys.executable)
    return f"{start} -m pip install {arguments}"
