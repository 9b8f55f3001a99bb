"""The workload of generation.py: for each line on stdin, a model generates text in PyTorch."""

import argparse
import ctypes
import threading
import time
from typing import Any

import torch
from serving import serve
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

REPOSITORY, PROMPT = "distilbert/distilgpt2", "The capital of France is"


class Workload:
    def __init__(self, model: str = "distilgpt2") -> None:
        self.model: Any
        self.prompt: Any
        if model == "distilgpt2":
            self.model = GPT2LMHeadModel.from_pretrained(REPOSITORY)
            self.prompt = AutoTokenizer.from_pretrained(REPOSITORY)(PROMPT, return_tensors="pt")
            self.tokens, self.generations = 64, 1
        else:
            torch.set_num_threads(1)
            torch.manual_seed(0)
            config = GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=2000)
            self.model = GPT2LMHeadModel(config)  # type: ignore[no-untyped-call]
            self.model.eval()
            self.prompt = {"input_ids": torch.arange(5)[None], "attention_mask": torch.ones(1, 5, dtype=torch.long)}
            self.tokens, self.generations = 48, 12

    def generate(self, tokens: int | None = None) -> None:
        tokens = tokens or self.tokens
        for _ in range(self.generations):
            text = self.model.generate(**self.prompt, do_sample=False, max_new_tokens=tokens)
            assert len(text[0]) == len(self.prompt["input_ids"][0]) + tokens

    def take_turn(self, trace: str | None) -> dict[str, float]:
        if trace is None:
            self.generate()
            generated = time.time()
        else:
            with torch.profiler.profile(with_stack=True) as profile:
                self.generate()
                generated = time.time()
            profile.export_chrome_trace(trace)
        return {"generated": generated}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("answers", type=int, help="the descriptor to answer on, since profilers write to stdout")
    parser.add_argument("model", choices=["distilgpt2", "small"])
    parser.add_argument("--trace", help="run under torch.profiler, and export each turn to this file")
    parser.add_argument("--observer", help="run under the observer in this library")
    parser.add_argument("--clock", action="store_true", help="have that observer read the processor's counter")
    parser.add_argument("--thread", action="store_true", help="add a sleeping thread, which makes glibc's locks atomic")
    arguments = parser.parse_args()
    if arguments.thread:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    workload = Workload(arguments.model)
    if arguments.observer:
        ctypes.CDLL(arguments.observer).observe(arguments.clock)
    serve(arguments.answers, lambda: workload.take_turn(arguments.trace))


if __name__ == "__main__":
    main()
