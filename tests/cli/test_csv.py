"""CSV as the input of `batch` and `train`."""

import json

import pytest

from chatui.errors import ChatuiError
from chatui.files.lines import read_lines
from chatui.training.examples import read_examples
from tests.support.encodings import put
from tests.support.program import chatui, rows_of


@pytest.mark.parametrize(
    ("name", "data", "number"),
    [
        ("a.csv", b'id,prompt\n1,"A, b;\n""c"""\n', 2),
        ("a.CSV", '\ufeffID;Prompt;\r\n;;\r\n1;"A, b;\r\n""c""";\r\n'.encode(), 3),
        ("a.txt", 'id\tprompt\r\n1\t"A, b;\n""c"""\r\n'.encode("utf-16"), 2),
        ("a.csv", b'sep=;\nMy prompts\nid;prompt;temp\n1;"A, b;\n""c""";\n', 4),
    ],
)
def test_every_spreadsheet_gives_the_same_row(tmp_path, name, data, number):
    (line,) = read_lines(put(tmp_path / name, data))
    assert (line.number, json.loads(line.text)) == (number, {"id": "1", "prompt": 'A, b;\n"c"'})


def test_one_column_needs_no_quotes(tmp_path):
    (line,) = read_lines(put(tmp_path / "a.csv", "prompt\nOne, two; three\n"))
    assert json.loads(line.text) == {"prompt": "One, two; three"}


def test_a_text_file_that_mentions_a_column_stays_text(tmp_path):
    assert len(read_lines(put(tmp_path / "a.txt", "Define token, prompt, context\nHi\n"))) == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('id,prompt\n1,"a\nb"\n2,c,d\n', "Row 3 of .* more cells"),
        ('id,prompt\n1,a\n2,"b\n3,c\n', "Row 3 of .* quote"),
        ("id,messages\n1,[oops\n", "Row 2 of .* JSON under messages"),
        ("prompt,prompt\na,b\n", "Row 1 of .* twice"),
        ("1,Hello\n", "no header row"),
    ],
)
def test_an_error_names_the_row(tmp_path, text, words):
    with pytest.raises(ChatuiError, match=words):
        read_lines(put(tmp_path / "a.csv", text))


def test_batch_takes_settings_from_cells(tiny, tmp_path):
    text = (
        'id;prompt;Max tokens;temp;logit_bias\n007;12;3;0,5;"[""2-inf"",""4-inf""]"\n8;Hi;1.000\n'
    )
    result = chatui("batch", tiny(), put(tmp_path / "a.csv", text), "-o", tmp_path / "out")
    good, bad = rows_of(tmp_path / "out")
    assert (good["id"], good["completion_tokens"], bad["id"]) == ("007", 3, "8")
    assert "Row 3: max_tokens is 1.000" in result.stderr


def test_training_examples_are_placed_by_row(tmp_path):
    (example,) = read_examples(put(tmp_path / "a.csv", "prompt,completion\nQ,A\n"))
    assert (example.place, example.reply.text) == ("row 2 of a.csv", "A")
