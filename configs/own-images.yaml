# From a folder of unlabelled maps, scans or charts to a served searcher, on one machine with eight 80 GB GPUs.
# Every model runs there, so no picture leaves it:  farseek run own-images images=FOLDER
model: Qwen/Qwen3-VL-8B-Instruct
name: own-images-searcher
max_calls: 500000
concurrency: 256
validate_every: 0  # a search over tiles is slow, so it is scored once, at the end

searcher:
  max_turns: 4
  max_pixels: 2359296  # a tile of 1,536 pixels a side
  tiles: 400           # enough for 500 megapixels at full resolution
sampling:
  max_new_tokens: 512
  context: 16384
reasoner:
  model: Qwen/Qwen3-VL-30B-A3B-Instruct
  max_turns: 7

stages:
  regions: &writing
    samplers: 8  # copies of the reasoner
    sampling: {context: 65536}
  questions: *writing
  sft:
    learners: 8
    zero: 3
    batch: 64
    warmup: 10
    decay: 0.2
  grpo:
    steps: 150
    batch: 24
    group: 8
    max_lag: 1
    learners: 5  # beside two samplers and the reasoner
    samplers: 2
    zero: 3
    rollout_actors: 8
    checkpoint_every: 10
  eval: {samplers: 8}
  register:
  serve:
