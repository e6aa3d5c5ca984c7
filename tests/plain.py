"""The independent computation: one unshared sequence at a time, through an unmodified transformers model."""

import torch
import transformers as hf


class Plain:
    def __init__(self, folder, store, dtype=torch.float32):
        self.model = hf.AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype)
        self.processor = hf.AutoProcessor.from_pretrained(folder)
        self.store = store
        self.smol = self.model.config.model_type == "idefics3"
        names = (
            ["<image>", "<fake_token_around_image>"]
            if self.smol
            else ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
        )
        self.banned = self.processor.tokenizer.convert_tokens_to_ids(names)

    def inputs(self, ids, spans):
        ids = torch.tensor([ids])
        inputs = {"input_ids": ids}
        if images := [self.store.pixels(span.view) for span in spans]:
            if self.smol:
                size = {"longest_edge": max(images[0].size)}
                inputs |= self.processor.image_processor([images], size=size, return_tensors="pt")
            else:
                inputs |= self.processor.image_processor(images, return_tensors="pt")
                inputs["mm_token_type_ids"] = (ids == self.model.config.image_token_id).int()
        return inputs

    def distributions(self, tokens, temperature=1.0):
        """The log-probs of every token, at each place in the reply."""
        logits = self.model(**self.inputs(tokens.prompt + tokens.reply, tokens.spans), use_cache=False).logits[0]
        logits = logits[len(tokens.prompt) - 1 : -1].float() / temperature
        logits = logits.index_fill(1, torch.tensor(self.banned), -torch.inf)
        return logits.log_softmax(-1)

    def logprobs(self, tokens, temperature=1.0):
        return self.distributions(tokens, temperature)[range(len(tokens.reply)), tokens.reply]

    def gap(self, tokens, temperature=1.0):
        """The largest difference from the log-probs that the sampler reported."""
        with torch.no_grad():
            return (self.logprobs(tokens, temperature) - torch.tensor(tokens.logprobs)).abs().max().item()

    def loss(self, trajectories, advantages=None, reference=None, kl=0.0, temperature=1.0):
        """The paper's objective, or SFT's if there are no advantages."""
        losses = []
        for index, trajectory in enumerate(trajectories):
            turns = [turn.tokens for turn in trajectory.turns]
            new = torch.cat([self.logprobs(tokens, temperature) for tokens in turns])
            if advantages is None:
                losses.append(-new.mean())
                continue
            ratio = (new - torch.tensor([logprob for tokens in turns for logprob in tokens.logprobs])).exp()
            gain = torch.min(ratio * advantages[index], ratio.clip(0.8, 1.2) * advantages[index])
            if reference:
                d = torch.cat([reference.logprobs(tokens, temperature) for tokens in turns]).detach() - new
                gain = gain - kl * (d.exp() - d - 1).clip(max=10)
            losses.append(-gain.mean())
        return sum(losses) / len(losses)

    def gradients(self, loss):
        """Those of the language model, by name."""
        self.model.zero_grad()
        loss.backward()
        language = ("lm_head", "model.language_model", "model.text_model")
        return {name: p.grad.clone() for name, p in self.model.named_parameters() if name.startswith(language)}


def assert_same(found, expected, tolerance=2e-4):
    """Each tensor is within `tolerance` of its expected value, relative to that value's largest entry."""
    assert found.keys() == expected.keys()
    found, expected = ({name: tensor.cpu() for name, tensor in own.items()} for own in (found, expected))
    floor = max(tensor.abs().max() for tensor in expected.values()) / 1000  # a true 0 comes out as rounding noise
    assert floor > 0
    for name, tensor in expected.items():
        assert (found[name] - tensor).abs().max() <= tolerance * max(tensor.abs().max(), floor) + 1e-8, name
