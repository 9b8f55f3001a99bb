"""A workload of overhead.py: for each line on stdin, the distilgpt2 of examples/tinygrad-gpt2 decodes one token.

Usage: PYTHONPATH=examples/tinygrad-gpt2 python tinygrad_worker.py DESCRIPTOR
"""

import sys

from generate import REPOSITORY, Model
from huggingface_hub import hf_hub_download
from serving import serve
from tinygrad.nn.state import safe_load

# The first token is "The". Each position costs the same, as the model always attends over its whole length.
FIRST_TOKEN, LENGTH = 464, 64


class Workload:
    def __init__(self) -> None:
        self.model = Model(safe_load(hf_hub_download(REPOSITORY, "model.safetensors")), LENGTH)
        self.token, self.position = FIRST_TOKEN, 0

    def decode(self) -> dict[str, float]:
        self.token = self.model.likeliest_token(self.model.read(self.token, self.position))
        self.position = (self.position + 1) % LENGTH
        return {}


if __name__ == "__main__":
    serve(int(sys.argv[1]), Workload().decode)
