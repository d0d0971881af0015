"""Compares LLMFilter's backbone with its publisher's implementation. Needs the `peers` extra."""

import argparse

import jax
import numpy as np
import torch
import transformers

import filterfm_jax as ffm
from filterfm_jax.research.baselines.llama import Llama
from filterfm_jax.research.baselines.prompts import prompt_for


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbone", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    llama = Llama.find(parser.parse_args().backbone)
    prompt = llama.embed(prompt_for(ffm.systems.get("pendulum")))
    patches = np.random.default_rng(0).normal(0, prompt.std(), (2, llama.width)).astype(np.float32)

    run, weights = jax.jit(llama.hidden_states), llama.weights()
    first, cache = run(weights, prompt)
    ours = np.concatenate([first, run(weights, patches, cache)[0]])
    published = transformers.AutoModel.from_pretrained(llama.folder, dtype=torch.float32)
    with torch.no_grad():
        tokens = torch.tensor(np.concatenate([prompt, patches]))[None]
        theirs = published(inputs_embeds=tokens).last_hidden_state[0].numpy()
    gap, size = np.abs(ours - theirs).max(), np.abs(theirs).max()
    print(f"{len(ours)} tokens: the largest difference is {gap:.2g}, in values up to {size:.3g}.")
    parser.exit(int(not gap < 1e-3 * size))


if __name__ == "__main__":
    main()
