"""Trains with PEFT and TRL, on tokens that the engine has made, and keeps the best step."""

import math
import os
import re
import shutil
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import peft
import tokenizers
import torch
import transformers
import trl
from datasets import Dataset
from filelock import FileLock, Timeout

from chatui.errors import ChatuiError
from chatui.files.text import write_text
from chatui.hardware.footprint import gigabytes
from chatui.library.convert import PEFT_FILES, lora_layout
from chatui.library.hub.references import REPOSITORY
from chatui.phrases import plural
from chatui.training.job import BATCH, RESUME, STATE, Report, RunState, Tokens, TrainingJob
from chatui.training.weights import TorchDevice, load_model

_SHARE_OF_PEAK = 0.4
"""Of the device's rate on one large matrix, as measured on a CPU."""
_SMALLER = "Try a smaller model or shorter examples. `chatui stop` frees what engines hold."


def train(
    job: TrainingJob, folder: Path, tell: Callable[[Report], None], stop: threading.Event
) -> None:
    device = TorchDevice.best()
    at_once = _examples_at_once(job, device)
    tell(Report(remark=_estimate(job, device, at_once, RunState.of(folder))))
    base = load_model(job, device, lambda text: tell(Report(remark=text)))
    # PEFT would look the model's name up on the Hub at every save.
    os.environ["HF_HUB_OFFLINE"] = "1"
    try:
        (folder / RESUME).mkdir(parents=True, exist_ok=True)
        with FileLock(folder / RESUME / "lock", blocking=False):
            state = _fit(job, base, folder, at_once, Keeper(job, folder, tell, stop))
    except Timeout:
        raise ChatuiError(f"Another run is writing to {folder}.", "Name another folder.") from None
    except OSError as error:
        raise ChatuiError(f"Can't write to {folder}: {error.strerror or error}.") from None
    except torch.OutOfMemoryError:
        raise ChatuiError(f"The {device.name} ran out of memory.", _SMALLER) from None
    if state.is_finished:
        shutil.rmtree(folder / RESUME, ignore_errors=True)


def _examples_at_once(job: TrainingJob, device: TorchDevice) -> int:
    for count in (BATCH, BATCH // 2, 1):
        if (needs := job.memory(device.dtype.itemsize, count)) <= device.free:
            return count
    where = f"the {device.name} has {gigabytes(device.free)} free"
    raise ChatuiError(f"Training needs about {gigabytes(needs)}, and {where}.", _SMALLER)


def _estimate(job: TrainingJob, device: TorchDevice, at_once: int, state: RunState | None) -> str:
    left = job.steps - (len(state.losses) if state else 0)
    seconds = job.operations(left) / (device.operations_per_second() * _SHARE_OF_PEAK)
    minutes = math.ceil(seconds / 60)
    time = plural(minutes, "minute") if minutes < 120 else plural(round(minutes / 60), "hour")
    memory = gigabytes(job.memory(device.dtype.itemsize, at_once))
    return f"{plural(left, 'step')} on the {device.name}: about {time} and {memory}."


class Keeper(transformers.TrainerCallback):  # type: ignore[misc]
    """Reports each loss. The folder always has the best step's adapter, and can be resumed."""

    def __init__(
        self, job: TrainingJob, folder: Path, tell: Callable[[Report], None], stop: threading.Event
    ) -> None:
        self.state = RunState(run=job.run, steps=job.steps)
        self._folder = folder
        self._tell = tell
        self._stop = stop

    def resume(self) -> str | None:
        """The checkpoint to go on from. Its state is written after it, so it is whole."""
        stored = RunState.of(self._folder)
        if stored and stored.run != self.state.run:
            raise ChatuiError(f"Another run has taken {self._folder}.", "Name another folder.")
        checkpoint = self._folder / RESUME / f"checkpoint-{len(stored.losses) if stored else 0}"
        if not (stored and checkpoint.is_dir()):
            return None
        self.state = stored
        return str(checkpoint)

    def on_step_end(self, _arguments: Any, _state: Any, control: Any, **_: Any) -> None:
        is_last = len(self.state.losses) + 1 == self.state.steps
        if is_last or self._stop.is_set():
            control.should_evaluate = control.should_save = control.should_training_stop = True

    def on_log(self, _arguments: Any, state: Any, _control: Any, **more: Any) -> None:
        logs = more["logs"]
        if (loss := logs.get("loss", logs.get("eval_loss"))) is None:
            return
        if not math.isfinite(loss):
            kept = f" Step {self.state.best_step} is kept." if self.state.best_step else ""
            hint = (
                "Try a lower --learning-rate." if self.state.losses else "The model may be damaged."
            )
            raise ChatuiError(f"The loss became NaN at step {state.global_step}.{kept}", hint)
        if "loss" in logs:
            self.state.losses.append(loss)
        else:
            self._evaluated(state.global_step, loss, more["model"])
        self._tell(Report(state=self.state))

    def on_save(self, _arguments: Any, state: Any, _control: Any, **_: Any) -> None:
        self.state.is_finished = state.global_step == self.state.steps
        self._write_state()
        for checkpoint in (self._folder / RESUME).glob("checkpoint-*"):
            if checkpoint.name != f"checkpoint-{state.global_step}":
                shutil.rmtree(checkpoint, ignore_errors=True)
        self._tell(Report(state=self.state))

    def _evaluated(self, step: int, loss: float, model: Any) -> None:
        state = self.state
        state.held_out[step] = loss
        if step == 0:
            self._write_state()
        elif not state.best_step or loss < state.held_out[state.best_step]:
            best = self._folder / RESUME / "best"
            model.save_pretrained(best, save_embedding_layers=False)
            for name in reversed(PEFT_FILES):  # A folder with a config is taken for whole.
                (best / name).replace(self._folder / name)
            state.best_step = step

    def _write_state(self) -> None:
        write_text(self._folder / STATE, msgspec.json.encode(self.state).decode())


class _PairTrainer(trl.DPOTrainer):  # type: ignore[misc]
    def _prepare_dataset(self, dataset: Dataset, *_: Any, **__: Any) -> Dataset:
        return dataset  # It has no switch for data that is tokenized already.


def _fit(job: TrainingJob, base: Any, folder: Path, at_once: int, keeper: Keeper) -> RunState:
    checkpoint = keeper.resume()
    transformers.set_seed(0)
    # The adapter names its base, and may be shared, so that is never a path.
    base.name_or_path = job.original if REPOSITORY.fullmatch(job.original) else job.name
    model = peft.get_peft_model(base, _lora(job, base))
    settings = {
        "output_dir": folder / RESUME,
        "max_steps": job.steps,
        "learning_rate": job.learning_rate,
        "warmup_steps": job.steps // 12,
        "per_device_train_batch_size": at_once,
        "per_device_eval_batch_size": at_once,
        "gradient_accumulation_steps": BATCH // at_once,
        "eval_strategy": "steps",
        "eval_steps": job.evaluate_every,
        "eval_on_start": checkpoint is None,
        "save_steps": job.evaluate_every,
        "logging_steps": 1,
        "logging_nan_inf_filter": False,
        "max_length": None,
        "pad_to_multiple_of": None,
        "activation_checkpointing": False,  # PEFT would apply an activated adapter wrongly.
        "bf16": base.dtype == torch.bfloat16,
        "report_to": "none",
        "disable_tqdm": True,
    }
    if job.is_pairs:  # The preference alone would often lower both replies' likelihood.
        kind, arguments = _PairTrainer, trl.DPOConfig(loss_type=["sigmoid", "sft"], **settings)
    else:
        kind = trl.SFTTrainer
        arguments = trl.SFTConfig(dataset_kwargs={"skip_prepare_dataset": True}, **settings)
    arguments._n_gpu = min(1, arguments.n_gpu)  # The estimate is for one.
    trainer = kind(
        model,
        args=arguments,
        train_dataset=_dataset(job.training),
        eval_dataset=_dataset(job.held_out),
        processing_class=_padding_only(job),
        callbacks=[keeper],
    )
    trainer.train(resume_from_checkpoint=checkpoint)
    return keeper.state


def _lora(job: TrainingJob, base: Any) -> Any:
    """For each linear layer that the converter has a place for, but routers."""
    linear = (name for name, module in base.named_modules() if isinstance(module, torch.nn.Linear))
    parts = {
        found[1]
        for name in linear
        if (found := re.search(r"layers\.\d+\.(.+)", name))
        and found[1] in lora_layout.PARTS
        and not lora_layout.PARTS[found[1]].startswith("ffn_gate_inp")
    }
    return peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=job.rank,
        lora_alpha=2 * job.rank,
        target_modules=sorted(parts),
        alora_invocation_tokens=list(job.invocation) or None,
    )


def _dataset(examples: Sequence[Tokens]) -> Dataset:
    def row(each: Tokens) -> dict[str, Sequence[int]]:
        if each.rejected:
            sides = {"chosen_ids": each.reply, "rejected_ids": each.rejected}
            return {"prompt_ids": each.prompt, **sides}
        labels = (-100,) * len(each.prompt) + each.reply
        return {"input_ids": each.prompt + each.reply, "labels": labels}

    return Dataset.from_list(list(map(row, examples)))


def _padding_only(job: TrainingJob) -> Any:
    """TRL wants a tokenizer, for the token that it pads with. That must not be an invocation."""
    pad = min(set(range(len(job.invocation) + 1)) - set(job.invocation))
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": pad}, "pad"))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="pad", eos_token="pad"
    )
