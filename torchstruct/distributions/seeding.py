"""Seeds for Pyro's samplers, which take no generator."""

from typing import Any

import numpy as np
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample

from torchstruct.distributions.base import count


class Seeded(Messenger):
    """Draw each site from a stream of its own, and leave the global generators as they were.

    With one stream, the noise for a given X would repeat the draws that once made that X.
    """

    def __init__(self, seed: int, device: torch.device) -> None:
        super().__init__()
        self.seed, self.device = count(seed, "seed", 0), device

    def _pyro_sample(self, msg: Any) -> None:
        if msg["value"] is not None or site_is_subsample(msg):
            return
        sequence = np.random.SeedSequence(self.seed, spawn_key=tuple(msg["name"].encode()))
        seed = int(sequence.generate_state(1, np.uint64)[0])
        on_cpu = self.device.type == "cpu"
        devices, kind = ([], "cuda") if on_cpu else ([self.device], self.device.type)
        with torch.random.fork_rng(devices, device_type=kind):
            state = torch.Generator(self.device).manual_seed(seed).get_state()
            if on_cpu:
                torch.set_rng_state(state)
            else:
                torch.get_device_module(self.device).set_rng_state(state, self.device)
            msg["value"] = msg["fn"].sample()
