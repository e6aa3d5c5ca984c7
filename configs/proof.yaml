# Does GRPO beat more SFT? SmolVLM-256M on collages and regions of real charts, on two cores:
#   farseek run proof tasks=CHARTQA/qa.jsonl images=OPENCQA/png
model: HuggingFaceTB/SmolVLM-256M-Instruct
name: farseek-proof
holdout: 0.15
validate_every: 0

searcher:
  max_turns: 1
  max_pixels: 262144
  system_prompt: ""
  user_prompt: "Where is {description}?"
sampling: {max_new_tokens: 96, context: 2048}
reasoner: {max_turns: 2, max_pixels: 262144, max_new_tokens: 64, system_prompt: ""}

stages:
  collage:
    collage: {min_pixels: 600000, max_pixels: 1000000, copies: 2, panels: 5}
  regions:
    regions: {labels: 3}
  warm: {kind: sft, steps: 40, batch: 6, lr: 1.0e-4, warmup: 3, teach_reasoner: true}  # also the frozen reasoner
  sft: {steps: 280, batch: 6, lr: 1.0e-4, warmup: 3, decay: 0.3, seed: 1}
  grpo:
    steps: 60
    batch: 6
    per_image: 6
    group: 8
    lr: 1.0e-5
    warmup: 5
    decay: 0.5
    kl: 0
    in_loop_share: 0.03
    sampling: {temperature: 0.7}
    gates: {min_coverage: 0, iou_floor: 0}  # the reward is then the IoU itself
    reasoner: {model: "stage:warm", max_failures: 1}
  more-sft: {kind: sft, model: "stage:sft", steps: 400, batch: 6, lr: 5.0e-5, warmup: 10, decay: 0.5, seed: 2}
  merge: {model: "stage:grpo", text_model: HuggingFaceTB/SmolLM2-135M-Instruct}
  eval:
