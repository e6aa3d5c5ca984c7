# `lmm-searcher` for two cores, with two steps of GRPO added. Their reward is random, so they teach nothing.
# The writer and teacher must still be a strong model:
#   farseek run lmm-searcher-small library=LIBRARY reasoner.model=… reasoner.base_url=…
model: HuggingFaceTB/SmolVLM-256M-Instruct
agent: reasoner
name: lmm-searcher-small
holdout: 0.1
validate_every: 0

reasoner: {max_pixels: 262144, keep: 2}
sampling: {context: 4096, max_new_tokens: 64}
tools:
  results: 2
  page_chars: 600
  only: [text_search, image_search, scrape_website, fetch_image]  # a shorter prompt

stages:
  multihop: {limit: 20, multihop: {hops: 2}}
  trajectories:
  sft: {steps: 12, batch: 1, lr: 1.0e-4}
  grpo:
    steps: 2
    batch: 1
    group: 4
    reward: random  # after 12 SFT steps every answer is incorrect, which gives no gradient
    reasoner: &short {max_turns: 4, max_new_tokens: 64}
  merge: {text_model: HuggingFaceTB/SmolLM2-135M-Instruct, reasoner: *short}
  eval: {reasoner: *short}
