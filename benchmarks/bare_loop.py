"""The limit: llama.cpp's decode and a greedy sampler, with nothing else in the loop.

Takes a model, a thread count, a token count and flash attention as 0 or 1, with the prompt's ids as
JSON on stdin. Prints tokens a second.
"""

import json
import os
import sys
import time

import llama_cpp as lib

from chatui.engine.native.library import model_params

path = sys.argv[1]
threads, count, flash_attn = map(int, sys.argv[2:])
prompt = json.load(sys.stdin)

lib.llama_backend_init()
model = lib.llama_model_load_from_file(os.fsencode(path), model_params())
params = lib.llama_context_default_params()
params.n_ctx = params.n_batch = 8192
params.flash_attn_type = flash_attn
params.n_threads = params.n_threads_batch = threads
context = lib.llama_init_from_model(model, params)
sampler = lib.llama_sampler_init_greedy()

ids = (lib.llama_token * len(prompt))(*prompt)
lib.llama_decode(context, lib.llama_batch_get_one(ids, len(prompt)))
ids[0] = lib.llama_sampler_sample(sampler, context, -1)
began = time.perf_counter()
for _ in range(count - 1):
    lib.llama_decode(context, lib.llama_batch_get_one(ids, 1))
    ids[0] = lib.llama_sampler_sample(sampler, context, -1)
print((count - 1) / (time.perf_counter() - began))
