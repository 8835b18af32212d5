"""The peer's side of `benchmarks.models`."""

import importlib.metadata
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from benchmarks.harness import matmul_repeats, matmul_side, peak_host_bytes, serve, steady, timed
from benchmarks.peers.device import DEVICE, fastest_kernels


class TorchSide:
    seconds = 0.0

    def build(self, folder: str, settings: dict[str, Any]) -> None:
        """The seed gives every process the same weights. The first writes them for the other side."""
        torch.manual_seed(0)
        module, _, name = settings["peer"].partition(".")
        self.peer = importlib.import_module(f"benchmarks.peers.{module}")
        self.model = getattr(self.peer, name)(settings)
        if (file := Path(folder, "model.safetensors")).exists():
            return
        if hasattr(self.model, "write"):
            self.model.write(folder)
        else:
            safetensors.torch.save_file(
                {name: array.contiguous() for name, array in self.model.state_dict().items()}, file
            )

    def prepare(self, folder: str, work: str, dtype: str, compiled: bool) -> dict[str, Any]:
        torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # JAX's defaults.
        data, self.dtype, self.work = np.load(f"{folder}/batch.npz"), getattr(torch, dtype), work
        self.clips, self.labels = (torch.from_numpy(data[name]).to(DEVICE) for name in ("clips", "labels"))
        self.model.to(DEVICE).train(work != "forward")
        self.optimiser = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9, fused=True)
        for part in getattr(self.model, "repeated", lambda: [self.model])() if compiled else ():
            part.compile(dynamic=False)
        results = []
        first_call = timed(lambda: results.append(self._run(self.clips).tolist()))
        torch.cuda.empty_cache()  # The sides share a GPU.
        versions = ", ".join(
            f"{name} {importlib.metadata.version(name)}" for name in ("torch", "transformers", "timm")
        )
        return {"result": results[0], "compile_seconds": first_call, "device": DEVICE, "versions": versions}

    def measure(self, repeats: int) -> float:
        self.seconds = steady(
            lambda: [self._run(self._batch()) for _ in range(repeats)][-1].cpu(), self.seconds
        )
        return self.seconds / repeats

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else peak_host_bytes()

    def matmul_rate(self) -> float:
        side = matmul_side(DEVICE, self.dtype == torch.float32)
        matrix = torch.randn(side, side, dtype=self.dtype, device=DEVICE)
        count = matmul_repeats(DEVICE)

        def run() -> None:
            products = [matrix @ matrix for _ in range(count)]
            products[-1][0, 0].item()

        return 2 * side**3 * count / min(timed(run) for _ in range(2))

    def _batch(self) -> torch.Tensor:
        if self.work != "pretrain":
            return self.clips
        return torch.stack([self.peer.augment_pair(list(pair.movedim(-1, 2))) for pair in self.clips])

    def _outputs(self, clips: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            return self.model(clips / 127.5 - 1).float()

    def _run(self, clips: torch.Tensor) -> torch.Tensor:
        if self.work == "forward":
            with torch.inference_mode():
                return self._outputs(clips)
        outputs = self._outputs(clips)
        loss = (
            self.peer.info_nce(outputs)
            if self.work == "pretrain"
            else torch.nn.functional.cross_entropy(outputs, self.labels)
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.detach()


if __name__ == "__main__":
    with fastest_kernels():
        serve(TorchSide())
