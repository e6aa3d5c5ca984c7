# A benchmark in the manner of Omni-DeepSearch (arXiv 2605.08762), and a score on it. Nothing is trained.
# It needs OPENAI_API_KEY and GEMINI_API_KEY, sounds, and a library with pages, pictures and videos:
#   farseek run omni-deepsearch audio.clips=SOUNDS library=LIBRARY audio.news=NEWS
holdout: 0
max_calls: 100000
judge: {model: gpt-6.1-terra}

stages:
  audio:
    limit: 320  # sounds, and videos: the paper keeps 160 tasks in each setting
    audio: {text_hops: 5, image_hops: 3}
    reasoner: {model: gpt-6.2-sol}
    listener: &gemini {model: gemini-3.1-pro-preview, base_url: "https://generativelanguage.googleapis.com/v1beta/openai"}
  eval:
    test_tasks: stage:audio
    judges: [{model: gpt-6.2-sol}, *gemini, {model: gpt-6.1-terra}]
    reasoner: {<<: *gemini, hears: true, uses_searcher: false, temperature: 0, max_turns: 11, keep: 10}  # ten searches, then the answer
    tools: {results: 3, sparse_frames: 16, dense_frames: 64, budgets: {video_search: 3}}
