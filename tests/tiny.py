"""Tiny random checkpoints of every family, built with the real transformers classes."""

from pathlib import Path

import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

FAMILIES = ["smolvlm", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"

CHAT = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
QWEN_MEDIA = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
SMOL_MEDIA = ["<global-img>", "<fake_token_around_image>", "<image>", "<end_of_utterance>"] + [
    f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)
]
CORPUS = [
    "system user assistant User: Assistant: You are a helpful assistant. Find the red circle\n\n",
    '<think> </think><answer>[10, 20, 30, 40]</answer> <tool_call>{"name": "arguments"}</tool_call>',
]
# A template with the structure of Qwen's: it lists tools, and can open a thought. The wording is made up.
TOOLS_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% if tools and m.role == 'system' %}"
    "{{ '\n\nFunctions:' }}{% for tool in tools %}{{ '\n' + tool | tojson }}{% endfor %}"
    """{{ '\nCall as <tool_call>{"name": N, "arguments": A}</tool_call>' }}{% endif %}<|im_end|>\n{% endfor %}"""
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
THINKING_TEMPLATE = TOOLS_TEMPLATE + "{% if add_generation_prompt %}{{ '<think>\n' }}{% endif %}"
# Heads of 32 are the smallest that vLLM's kernels take.
TEXT = {
    "hidden_size": 128,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
}


def tokenizer(special):
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    core.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=320, initial_alphabet=alphabet))
    core.add_special_tokens(special)
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|endoftext|>")


def build(family, folder: Path, seed=0, tied=False, chat_template=None, **text):
    """Save a checkpoint with its processor in `folder`. `text` changes the language model's config."""
    torch.manual_seed(seed)
    config, processor, ends = (_smol if family.startswith("smolvlm") else _qwen)(family, {**TEXT, **text}, tied)
    model = hf.AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = processor.tokenizer.convert_tokens_to_ids(ends)
    model.save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    for name, weight in weights.items():
        if ".experts." in name and weight.shape[1] != weight.shape[2]:
            weights[name] = weight.mT.contiguous()  # the orientation of the published files
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    processor.save_pretrained(folder)
    if chat_template:
        (folder / "chat_template.jinja").write_text(chat_template)
    return folder


def _smol(family, text, tied):
    words = tokenizer(CHAT + SMOL_MEDIA)
    config = (hf.SmolVLMConfig if family == "smolvlm2" else hf.Idefics3Config)(
        text_config={"model_type": "llama", "vocab_size": len(words), "tie_word_embeddings": tied, **text},
        vision_config={
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "image_size": 64,
            "patch_size": 16,
            "initializer_range": 0.1,
        },
        scale_factor=2,
        image_token_id=words.convert_tokens_to_ids("<image>"),
        pad_token_id=words.pad_token_id,
        tie_word_embeddings=tied,
    )
    image_processor = hf.SmolVLMImageProcessor if family == "smolvlm2" else hf.Idefics3ImageProcessor
    images = image_processor(size={"longest_edge": 256}, max_image_size={"longest_edge": 64})
    return config, hf.Idefics3Processor(images, words, image_seq_len=4), ["<end_of_utterance>"]


def _qwen(family, text, tied):
    words = tokenizer(CHAT + QWEN_MEDIA)
    start, end, image, video = words.convert_tokens_to_ids(QWEN_MEDIA)
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [6, 5, 5]}
    text = {"vocab_size": len(words), "rope_parameters": rope, "tie_word_embeddings": tied, **text}
    text |= {"bos_token_id": None, "eos_token_id": words.eos_token_id}
    vision = {"depth": 2, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2}
    vision |= {"out_hidden_size": text["hidden_size"], "initializer_range": 0.1}
    if family == "qwen2_5_vl":
        vision |= {"patch_size": 14, "fullatt_block_indexes": [1]}
        processor, videos = hf.Qwen2_5_VLProcessor, hf.Qwen2VLVideoProcessor()
    elif family == "qwen2_vl":
        vision = {"depth": 2, "embed_dim": 64, "num_heads": 2, "hidden_size": text["hidden_size"], "patch_size": 14}
        processor, videos = hf.Qwen2VLProcessor, hf.Qwen2VLVideoProcessor()
    else:
        rope["mrope_interleaved"] = True
        text = {"head_dim": 32, **text}
        vision |= {"patch_size": 16, "deepstack_visual_indexes": [0, 1], "num_position_embeddings": 64}
        processor, videos = hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor()
    if family == "qwen3_vl_moe":
        text = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "norm_topk_prob": True, **text}
    config = hf.AutoConfig.for_model(
        family,
        text_config=text,
        vision_config=vision,
        image_token_id=image,
        video_token_id=video,
        vision_start_token_id=start,
        vision_end_token_id=end,
        tie_word_embeddings=tied,
    )
    images = hf.Qwen2VLImageProcessor(patch_size=vision["patch_size"])
    return (
        config,
        processor(image_processor=images, tokenizer=words, video_processor=videos),
        ["<|im_end|>", "<|endoftext|>"],
    )
