"""Train, evaluate and serve multimodal search agents."""

import os

# Libraries read these when they are imported, so they are set before anything else runs.
ENVIRONMENT = {
    # Nothing is reported to anyone.
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    # transformers would download kernels from the hub, and run them in place of its layers.
    "USE_HUB_KERNELS": "0",
    # vLLM would fork its engine, and CUDA fails in a process forked after `torch.cuda.is_available()`.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    # Hide the GPUs from actors that reserved none, or their helper models would all load on GPU 0.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",
    # Standard output is for data.
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    # Huge pages: without them, page faults on fresh gradients cost more than a CPU's optimiser step.
    "THP_MEM_ALLOC_ENABLE": "1",
    # oneDNN and PyTorch each keep 1,024 kernels of a megabyte, one for each shape, and a tree's shape seldom recurs.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
}
for _name, _value in ENVIRONMENT.items():
    os.environ.setdefault(_name, _value)
