"""The text siblings of the tiny vision models."""

import torch
import transformers as hf

import tiny

SIBLINGS = {"smolvlm": "llama", "qwen2_5_vl": "qwen2", "qwen3_vl": "qwen3", "qwen3_vl_moe": "qwen3_moe"}


def build(family, folder, tied=False, special=None, dtype=torch.float32, **changes):
    """Save a text model for `family` in `folder`. Unless `special` is given, it has the same tokeniser."""
    torch.manual_seed(1)
    media = tiny.SMOL_MEDIA if family == "smolvlm" else tiny.QWEN_MEDIA
    words = tiny.tokenizer(list(special or tiny.CHAT + media))
    settings = {**tiny.TEXT, "vocab_size": len(words), "tie_word_embeddings": tied}
    if family.startswith("qwen3"):
        settings["head_dim"] = 32
    if family == "qwen3_vl_moe":
        settings |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    config = hf.AutoConfig.for_model(SIBLINGS[family], **settings | changes)
    model = hf.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # Norms and biases start equal in all models, which would hide a merge that skips them.
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.02)
    model.to(dtype).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder
