"""Other programs' exports, with a module for each. They all fill in a `Chat`."""

from chatui.transfer.programs import (
    chatgpt,
    claude,
    llama_cpp,
    llm,
    lm_studio,
    open_webui,
    sharegpt,
    sillytavern,
)

PROGRAMS = tuple(
    module.PROGRAM
    for module in (chatgpt, claude, open_webui, lm_studio, llama_cpp, sillytavern, llm, sharegpt)
)
