# Teaches SmolVLM-256M to find shapes on posters. It needs no key, GPU or data.
model: HuggingFaceTB/SmolVLM-256M-Instruct
name: farseek-demo
checkpoint_every: 0
validate_every: 0

# Every crop costs a CPU a second in the vision tower, so this searcher answers without zooming.
searcher:
  max_turns: 1
  max_pixels: 262144
  system_prompt: ""
  user_prompt: "Where is {description}?"
sampling:
  max_new_tokens: 52
  context: 2048
reasoner:
  max_turns: 2
  max_pixels: 262144
  max_new_tokens: 56
  system_prompt: ""

stages:
  data:
    posters: {train: 70, dev: 3, test: 6, questions: 0.3}
  sft:
    batch: 6  # one poster, so one image, in each step
    steps: 140
    lr: 1.0e-4
    warmup: 3
    decay: 0.25
    teach_reasoner: true
  grpo:
    steps: 4
    batch: 4
    group: 4
    lr: 2.0e-6
    in_loop_share: 0.5
    gates: {min_coverage: 0.7}  # a model this small rarely covers 95% of a box
    reasoner: {model: "stage:sft", max_failures: 0.5}  # a frozen copy, taught that role above
  merge:
    text_model: HuggingFaceTB/SmolLM2-135M-Instruct
    text_weights: [0.2]
  eval:
  register:
  serve:
