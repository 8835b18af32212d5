"""The peer's side of `benchmarks.models`."""

from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.harness import peak_host_bytes, serve, timed
from benchmarks.peer_models import MODELS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class TorchSide:
    def write_model(self, folder: str, settings: dict[str, Any]) -> None:
        torch.manual_seed(0)
        MODELS[settings["model"]].write(folder, settings)

    def prepare(
        self, folder: str, settings: dict[str, Any], work: str, dtype: str, compiled: bool
    ) -> dict[str, Any]:
        torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")  # JAX's defaults.
        data, self.dtype, self.trains = np.load(f"{folder}/batch.npz"), getattr(torch, dtype), work == "train"
        self.clips, self.labels = (torch.from_numpy(data[name]).to(DEVICE) for name in ("clips", "labels"))
        self.model = MODELS[settings["model"]](folder, settings)
        self.model.to(DEVICE).train(self.trains)
        self.optimiser = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9, fused=True)
        self.logits = torch.compile(self._logits) if compiled else self._logits
        results = []
        first_call = timed(lambda: results.append(self._run().tolist()))
        versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
        return {"result": results[0], "first_call": first_call, "device": DEVICE, "versions": versions}

    def measure(self, repeats: int) -> tuple[float, float]:
        return timed(lambda: [self._run() for _ in range(repeats)][-1].cpu()) / repeats, self._matmul_rate()

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else peak_host_bytes()

    def _matmul_rate(self) -> float:
        side = 4096 if DEVICE == "cpu" else 8192
        matrix = torch.randn(side, side, dtype=self.dtype, device=DEVICE)
        return 2 * side**3 / [timed(lambda: (matrix @ matrix)[0, 0].item()) for _ in range(2)][-1]

    def _logits(self, clips: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            return self.model(clips.movedim(-1, -3) / 127.5 - 1).float()

    def _run(self) -> torch.Tensor:
        if not self.trains:
            with torch.inference_mode():
                return self.logits(self.clips)
        loss = torch.nn.functional.cross_entropy(self.logits(self.clips), self.labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.detach()


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    serve(TorchSide())
