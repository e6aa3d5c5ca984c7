# `own-images` for two cores and no other model:  farseek run own-images-small images=FOLDER
model: HuggingFaceTB/SmolVLM-256M-Instruct
name: own-images-small
holdout: 0.1
validate_every: 0

searcher:
  max_turns: 1
  max_pixels: 262144
  tiles: 16
  system_prompt: ""
  user_prompt: "Where is {description}?"
sampling: {max_new_tokens: 64, context: 2048}

stages:
  regions: {limit: 20, regions: {labels: 4}}
  sft: {steps: 20, batch: 6, lr: 1.0e-4}
  grpo:
    steps: 4
    batch: 4
    group: 4
    gates: {min_coverage: 0, iou_floor: 0}  # any overlap earns reward, so a group's rewards differ
  eval:
  register:
  serve:
