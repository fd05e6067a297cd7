"""The schema or grammar that the settings name."""

from pathlib import Path

from chatui.files.text import read_text
from chatui.protocol.messages import Constraint
from chatui.settings import Sampling


def constraint_of(sampling: Sampling) -> Constraint | None:
    """The file is read for each reply, so that an edit applies at once."""
    if sampling.json_schema.lstrip().startswith("{"):
        return Constraint("schema", sampling.json_schema, "The JSON schema")
    if sampling.json_schema:
        return Constraint("schema", read_text(Path(sampling.json_schema)), sampling.json_schema)
    if sampling.grammar_file:
        source = read_text(Path(sampling.grammar_file))
        return Constraint("grammar", source.rstrip() + "\n", sampling.grammar_file)
    return None
