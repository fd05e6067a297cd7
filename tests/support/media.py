"""Projectors with random weights, and small pictures, sounds and documents."""

import base64
import io
import wave
import zipfile

import gguf
import numpy as np
from PIL import Image

from chatui.conversation.parts import Media
from tests.support.weights.tiny_models import WIDTH

INNER, PATCH = 32, 8
# A red square. The library that reads HEIC has no encoder.
RED_HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAVZtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAA"
    "AAAAAAAAACJpbG9jAAAAAERAAAEAAQAAAAABegABAAAAAAAAAB0AAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABo"
    "dmMxAAAAAA5waXRtAAAAAAABAAAA1mlwcnAAAAC3aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEA"
    "GEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBBZbqSSmubgIaDAgAAAMAyAAA"
    "AwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABAAAAAQAAAABBwaXhpAAAAAAMI"
    "CAgAAAAXaXBtYQAAAAAAAAABAAEEgQIDBAAAACVtZGF0AAAAGSgBrxOA5qhw0//+JpR//Trnh+nl0tJ5v3w="
)


def write_projector(path, kind="idefics3", width=WIDTH):
    """`idefics3` cuts a picture into five tiles, `qwen2vl_merger` uses M-RoPE, `qwen2a` hears.

    `gemma4uv` has a picture read in one batch.
    """
    sense, square = "audio" if kind == "qwen2a" else "vision", (INNER, INNER)
    writer, random = gguf.GGUFWriter(path, "clip"), np.random.default_rng(0)
    writer.add_string("general.type", "mmproj")
    writer.add_string("clip.projector_type", kind)
    writer.add_bool(f"clip.has_{sense}_encoder", True)
    writer.add_float32(f"clip.{sense}.attention.layer_norm_epsilon", 1e-5)
    sizes = {"embedding_length": INNER, "feed_forward_length": INNER, "projection_dim": width}
    sizes |= {"block_count": 1, "attention.head_count": 2}
    layer = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", "ffn_down"), square)
    layer |= {"ln1": (INNER,), "ln2": (INNER,)}
    shapes = {f"{sense[0]}.blk.0.{name}": shape for name, shape in layer.items()}
    shapes[f"{sense[0]}.post_ln"] = (INNER,)
    if sense == "audio":
        sizes["num_mel_bins"] = 128
        shapes |= {
            "a.conv1d.1": (INNER, 128, 3),
            "a.conv1d.2": (*square, 3),
            "mm.a.fc": (width, INNER),
        }
    else:
        sizes |= {"image_size": 4 * PATCH, "patch_size": PATCH}
        for name in ("mean", "std"):
            writer.add_array(f"clip.vision.image_{name}", [0.5] * 3)
        shapes["v.patch_embd"] = (INNER, 3, PATCH, PATCH)
    if kind == "qwen2vl_merger":
        shapes |= {"mm.0": (4 * INNER, 4 * INNER), "mm.2": (width, 4 * INNER)}
    tensors = {f"{name}.weight": shape for name, shape in shapes.items()}
    tensors |= {
        f"{name}.bias": (*shape[:1], *[1] * ("conv" in name)) for name, shape in shapes.items()
    }
    if kind == "idefics3":
        sizes |= {"projector.scale_factor": 2, "preproc_image_size": 8 * PATCH}
        tensors |= {"v.position_embd.weight": (16, INNER), "mm.model.fc.weight": (width, 4 * INNER)}
    elif kind == "qwen2vl_merger":
        tensors["v.patch_embd.weight.1"] = shapes["v.patch_embd"]
        del tensors["v.patch_embd.bias"]
    elif kind == "gemma4uv":
        sizes |= {"projector.scale_factor": 1, "block_count": 0}
        patch = 3 * PATCH * PATCH
        tensors = {
            "v.patch_embd.weight": (INNER, patch),
            "v.patch_embd.bias": (INNER,),
            "v.position_embd.weight": (2, 128, INNER),
            "mm.input_projection.weight": (width, INNER),
        }
        for number, size in enumerate((patch, INNER, INNER), 1):
            tensors |= {f"v.patch_norm.{number}.{part}": (size,) for part in ("weight", "bias")}
    else:
        tensors["a.position_embd.weight"] = (1500, INNER)
        del tensors["a.blk.0.attn_k.bias"]
    for name, size in sizes.items():
        writer.add_uint32(f"clip.{sense}.{name}", size)
    for name, shape in tensors.items():
        precision = np.float16 if "conv1d" in name and name.endswith("weight") else np.float32
        writer.add_tensor(name, random.normal(0, 0.2, shape).astype(precision))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def picture(colour="red", size=(64, 64)):
    return Media("image", "a.png", encoded(Image.new("RGB", size, colour)))


def sound(pitch=440):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes((9000 * np.sin(np.arange(8000) * pitch / 2546)).astype("<i2").tobytes())
    return Media("audio", "a.wav", file.getvalue())


def pdf(*pages):
    """A page is its text, or None for one that has only a drawing."""
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for text in pages:
        drawn = f"BT /F 12 Tf 20 100 Td ({text}) Tj ET" if text else "20 20 99 99 re f"
        page = "/Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(f"<<{page}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream")
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    objects[1] = f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>"
    body = "".join(f"{n} 0 obj{each}\nendobj\n" for n, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()
