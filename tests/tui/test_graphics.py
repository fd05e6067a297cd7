import base64
import io
import re

from PIL import Image
from rich.cells import cell_len

from chatui.tui import graphics
from tests.support.media import encoded


def test_a_picture_is_sent_in_pieces_and_its_placeholders_name_it():
    written = []
    lines = graphics.in_pixels(written.append, encoded(Image.effect_noise((200, 100), 90)), 30)
    commands = re.findall(r"\x1b_G([^;]*);([^\x1b]{1,4096})\x1b\\", written[0])
    assert [keys[-1] for keys, _ in commands] == ["1"] * (len(commands) - 1) + ["0"]
    sent = base64.b64decode("".join(piece for _, piece in commands))
    assert Image.open(io.BytesIO(sent)).size == (200, 100)
    number = int.from_bytes(bytes(lines[0].segments[0].style.color.triplet))
    assert f"i={number},p=1,c=30,r=8," in commands[0][0]
    assert [cell_len(line.text) for line in lines] == [30] * 8
