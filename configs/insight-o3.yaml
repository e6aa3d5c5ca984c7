# The searcher of InSight-o3 (arXiv 2512.18745), then a merge with its text sibling.
# It needs eight 80 GB GPUs, the `gpu` extra and OPENAI_API_KEY.
model: Qwen/Qwen2.5-VL-7B-Instruct
name: insight-o3-searcher
device: cuda
samplers: 2

searcher:
  max_turns: 7  # six crops, then the answer
  max_pixels: 3211264
sampling:
  max_new_tokens: 1024
  context: 14336  # a prompt of about 5K tokens, and the paper's 9K for replies and crops

stages:
  data:
    tasks: [m-Just/VisCoT_VStar_Collage, m-Just/InfoVQA_RegionLocalization]
    holdout: 0.01
  grpo:
    steps: 150
    batch: 24
    group: 8
    lr: 1.0e-6
    kl: 0.01
    in_loop_share: 0.5
    max_lag: 1  # the paper trains in lock-step, which is 0
    learners: 6
    zero: 3
    rollout_actors: 8
    checkpoint_every: 10
    reasoner: {model: gpt-6.1-terra, effort: medium, max_turns: 7}  # the paper's GPT-5-mini is shut down
    judge: {model: gpt-6-luna}
  merge:
    text_model: Qwen/Qwen2.5-7B-Instruct
    text_weights: [0.05, 0.1, 0.2]
    searcher: &full_size {max_pixels: 12845056}  # the paper evaluates at four times the training area
    sampling: &room {context: 49152}
  eval:
    searcher: *full_size
    sampling: *room
  register:
