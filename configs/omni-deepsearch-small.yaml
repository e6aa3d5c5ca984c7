# `omni-deepsearch` on a dozen sounds:
#   farseek run omni-deepsearch-small audio.clips=TABLE library=LIBRARY reasoner.model=… reasoner.base_url=…
holdout: 0

stages:
  audio: {limit: 12}
  eval:
    test_tasks: stage:audio
    reasoner: {max_turns: 11}
