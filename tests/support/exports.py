"""Other programs' exports, made up, and importing them."""

import json

from chatui.conversation.store import ConversationStore
from chatui.transfer.importer import Importer

BEGAN = 1_700_000_000


def gpt(role, *parts, kind="text", recipient="all", name=None, content=None, **metadata):
    return {
        "author": {"role": role, "name": name},
        "content": {"content_type": kind, **(content or {"parts": list(parts)})},
        "recipient": recipient,
        "metadata": metadata,
    }


def chatgpt(id, *messages, title="Title", began=BEGAN):
    """One branch, as recent exports have it: without `children`. Text is said in turn."""
    mapping = {"n0": {"message": None, "parent": None}}
    for number, message in enumerate(messages, 1):
        if isinstance(message, str):
            message = gpt(("assistant", "user")[number % 2], message, model_slug="gpt-4o")
        message["create_time"] = began + number
        mapping[f"n{number}"] = {"message": message, "parent": f"n{number - 1}"}
    leaf = f"n{len(messages)}"
    return {
        "id": id,
        "title": title,
        "create_time": began,
        "mapping": mapping,
        "current_node": leaf,
    }


def as_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def run_import(path, store=None, **options):
    """Gives the conversations, the importer, and what it said of damage."""
    store, added, damage = store or ConversationStore.in_memory(), [], []
    importer = Importer(store, added.append, damage.append, **options)
    importer.run(path)
    return [store.open(each.id) for each in added], importer, damage


def said(conversation):
    """Each message of the shown branch, as its role's first letter and what it holds."""
    return [
        " ".join(
            filter(
                None,
                [
                    f"{m.role[0]}:",
                    m.reasoning and f"({m.reasoning})",
                    m.as_turn().text,
                    *(call.name + call.arguments for call in m.calls),
                ],
            )
        )
        for m in conversation.messages
    ]
