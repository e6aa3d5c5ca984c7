# The deep-search agent of LMM-Searcher (arXiv 2604.12890): synthesise, teach, SFT, merge, evaluate.
# It needs sixteen 80 GB GPUs, the `gpu` extra, OPENAI_API_KEY, and a library of image-rich pages:
#   farseek run lmm-searcher library=LIBRARY
model: Qwen/Qwen3-VL-30B-A3B-Thinking
agent: reasoner
name: lmm-searcher
device: cuda
max_calls: 1500000
concurrency: 256

reasoner: {model: gpt-6.2-sol}  # the writer and the teacher; the paper's teacher is Seed-1.8
solvers: [{model: gpt-6-luna}]  # the paper filters with Qwen2.5-VL-7B
judge: {model: gpt-6.1-terra}
sampling: {context: 131072, max_new_tokens: 8192, gpus: 2}

stages:
  multihop:
    limit: 30000  # pages; the paper ends with about 12,000 trajectories
    holdout: 0.01
  trajectories:
    reasoner: {keep: 40, effort: medium}  # the teacher keeps every result, and reasons, since the student is a thinking model
    trajectories: {max_turns: 40, mix: [fvqa-train]}
  sft:
    epochs: 3
    batch: 64
    lr: 1.0e-5
    learners: 16
    zero: 3
    offload: true
    validate_every: 0
  merge:
    text_model: miromind-ai/MiroThinker-1.7-mini
    text_weights: [0.2]
    samplers: 8
    # The authors' temperature and reply length: greedy decoding makes a thinking model repeat itself.
    reasoner: &long {max_turns: 100, keep: 5, temperature: 1.0, max_new_tokens: 16384}
  eval: {samplers: 8, reasoner: *long}
  register:
