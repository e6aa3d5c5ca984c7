# Every stage of the demo, at the smallest size. It checks an installation, and learns nothing useful.
model: HuggingFaceTB/SmolVLM-256M-Instruct
name: farseek-smoke

searcher:
  max_turns: 1
  max_pixels: 262144
  system_prompt: ""
  user_prompt: "Where is {description}?"
sampling:
  max_new_tokens: 8
  context: 2048
reasoner:
  max_turns: 2
  max_pixels: 262144
  max_new_tokens: 8
  system_prompt: ""

stages:
  data:
    posters: {train: 1, dev: 1, test: 1, questions: 1}
  sft:
    steps: 2
    batch: 3
    teach_reasoner: true
  grpo:
    steps: 2
    batch: 2
    group: 2
    sampling: {temperature: 2.0}  # two equal replies would cancel each other's gradient
    reward: random  # two steps of SFT earn no real reward, and so no gradient
    reasoner: {model: "stage:sft", max_failures: 1}
  merge:
    text_model: HuggingFaceTB/SmolLM2-135M-Instruct
    merge_promotion: always  # both models score 0 here, and a tie is not promoted
  eval:
  register:
  serve:
