# `insight-o3` for two cores, with both kinds of data made here:
#   farseek run insight-o3-small tasks=QUESTIONS images=FOLDER reasoner.model=… reasoner.base_url=…
model: HuggingFaceTB/SmolVLM-256M-Instruct
name: insight-o3-small
holdout: 0.1
limit: 20
validate_every: 0

searcher:
  max_turns: 1
  max_pixels: 262144
  system_prompt: ""
  user_prompt: "Where is {description}?"
sampling: {max_new_tokens: 64, context: 2048}
reasoner: {max_turns: 3}

stages:
  collage: {collage: {min_pixels: 1000000, max_pixels: 2000000}}
  regions: {regions: {labels: 4}}
  sft: {steps: 20, batch: 6, lr: 1.0e-4}  # a model this small must learn the protocol first
  grpo:
    steps: 4
    batch: 4
    group: 4
    in_loop_share: 0.5
    gates: {min_coverage: 0, iou_floor: 0}  # any overlap earns reward, so a group's rewards differ
  merge: {text_model: HuggingFaceTB/SmolLM2-135M-Instruct}
  eval:
