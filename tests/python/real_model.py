# SPDX-License-Identifier: MIT
"""The real model's files. `make test` runs this first, so that no test's time limit covers it."""

import huggingface_hub

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download() -> str:
    files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*"]
    return str(huggingface_hub.snapshot_download(MODEL, allow_patterns=files))


if __name__ == "__main__":
    download()
