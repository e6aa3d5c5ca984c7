"""The workload on TRL's GRPO trainer: python bench/trl_grpo.py SHAPE TASKS STEPS RESULT"""

import json
import random
import sys
import time
from pathlib import Path

import workload as w  # first: importing farseek turns huge pages on, for TRL too

# isort: split
import datasets
import torch
import transformers
import trl

from farseek.cluster.cpu import keep_freed_memory
from farseek.tasks.reading import read_tasks


class Stopwatch(transformers.TrainerCallback):
    def __init__(self):
        self.seconds = []

    def on_step_begin(self, *_, **__):
        self.started = time.perf_counter()

    def on_step_end(self, *_, **__):
        self.seconds.append(time.perf_counter() - self.started)


class ZoomingTrainer(trl.GRPOTrainer):
    """TRL's tool loop refuses SmolVLM's template, and needs valid calls. This one generates as that does."""

    def _tokenize_prompts(self, prompts):
        tools, self.tools = self.tools, []  # they are not described in the prompt
        tokenised, self.tools = super()._tokenize_prompts(prompts), tools
        return tokenised

    def _tool_call_loop(self, prompts, prompt_ids, first, completions, logprobs, sampling_mask, images):
        crops = [
            [own.crop([x * own.width // 1000 for x in w.box_for(ids)])]
            for (own,), ids in zip(images, first, strict=True)
        ]
        text = "<end_of_utterance>\nUser: <tool_response><image></tool_response><end_of_utterance>\nAssistant:"
        result = self.processing_class(text=text, images=crops[0])["input_ids"][0]
        so_far = [prompt + reply + result for prompt, reply in zip(prompt_ids, first, strict=True)]
        shown = [own + crop for own, crop in zip(images, crops, strict=True)]
        second, *_ = self._generate_single_turn(so_far, shown, num_generations=1)
        whole = [one + result + two for one, two in zip(first, second, strict=True)]
        mask = [[1] * w.NEW_TOKENS + [0] * len(result) + [1] * w.NEW_TOKENS for _ in whole]
        assert all(len(ids) == len(mask[0]) for ids in whole)
        return mask, completions, whole, logprobs, sampling_mask, len(whole), 0, crops


def random_reward(completion_ids, **_):
    assert all(len(ids) >= w.NEW_TOKENS for ids in completion_ids)
    return [random.random() for _ in completion_ids]


def main(name, tasks, steps, result):
    shape = w.SHAPES[name]
    keep_freed_memory()  # as farseek's own actors do
    rows = [
        {"prompt": [{"role": "user", "content": w.USER_PROMPT.format(description=t.description)}], "image": t.images[0]}
        for t in read_tasks(tasks)
    ]
    processor = transformers.AutoProcessor.from_pretrained(w.MODEL, size={"longest_edge": shape.tiles * w.TILE})
    model = transformers.AutoModelForImageTextToText.from_pretrained(w.MODEL, dtype=torch.float32)
    model.model.vision_model.requires_grad_(False)
    model.model.connector.requires_grad_(False)
    config = trl.GRPOConfig(
        output_dir=str(Path(result).parent / "trl"),
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        optim="adamw_torch_fused",
        max_steps=int(steps),
        per_device_train_batch_size=w.PROMPTS * w.GROUP,
        num_generations=w.GROUP,
        max_completion_length=w.NEW_TOKENS,
        generation_kwargs={"min_new_tokens": w.NEW_TOKENS, "suppress_tokens": [model.config.image_token_id]},
        beta=w.KL,
        learning_rate=w.LR,
        loss_type="grpo",
        save_strategy="no",
        logging_steps=1,
        report_to="none",
    )
    stopwatch = Stopwatch()
    dataset = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
    trainer = ZoomingTrainer(
        model, random_reward, config, train_dataset=dataset, processing_class=processor, callbacks=[stopwatch]
    )
    assert next(trainer.ref_model.parameters()).dtype == torch.float32
    if shape.turns > 1:
        trainer.tools = [w.box_for]  # any tool makes it run its loop
    trainer.train()
    Path(result).write_text(json.dumps(stopwatch.seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
