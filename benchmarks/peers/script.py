"""What `vidjax predict`, `embed` and `evaluate` do, with transformers and torchcodec.

python -m benchmarks.peers.script JOB MODEL FOLDER OUTPUT.npz
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from torchcodec.decoders import VideoDecoder
from torchvision.transforms.v2 import functional

STRIDE, NUM_CLIPS = 4, 4


def views(path: Path, num_frames: int, side: int) -> torch.Tensor:
    """Four clips times three crops of a landscape video, [12, T, 3, H, W]."""
    decoder = VideoDecoder(path)
    starts = np.arange(NUM_CLIPS) * max(0, len(decoder) - num_frames * STRIDE) // (NUM_CLIPS - 1)
    frames = decoder.get_frames_at(
        ((starts[:, None] + STRIDE * np.arange(num_frames)) % len(decoder)).ravel().tolist()
    )
    clips = functional.resize(frames.data, [side]).unflatten(0, (NUM_CLIPS, num_frames))
    lefts = np.ceil(np.linspace(0, clips.shape[-1] - side, 3)).astype(int)
    return torch.cat([clips[..., left : left + side] for left in lefts]) / 127.5 - 1


@torch.inference_mode()
def main(job: str, folder: str, videos: str, output: str) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = transformers.VivitForVideoClassification.from_pretrained(folder).to(device)
    paths, rows = sorted(Path(videos).rglob("*.mp4")), []
    for path in paths:
        batch = views(path, model.config.num_frames, model.config.image_size).to(device)
        outputs = model.vivit(batch).last_hidden_state[:, 0] if job == "embed" else model(batch).logits
        rows.append(outputs.mean(0).cpu().numpy())
    names = [model.config.id2label.get(int(row.argmax())) for row in rows]
    if job == "predict":
        print(*names, sep="\n")
    elif job == "evaluate":
        print(np.mean([name == path.parent.name for name, path in zip(names, paths, strict=True)]))
    np.savez(output, features=np.stack(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
