"""Several modalities at once (section 4.2)."""

from collections.abc import Mapping
from typing import Any

import jax
from flax import nnx

from perceiver_jax.modalities import Modality, table_init
from perceiver_jax.tokens import Tokens
from vidjax.errors import UserError
from vidjax.layers import Noise
from vidjax.model.calls import Call


class Fusion(Modality):
    """Takes a dictionary of inputs. Each modality's tokens get a learned suffix that makes all equally wide.

    Args:
        embedding_width: the suffix of the widest modality.
        dropout: for each name, the share of training examples in which that whole input is zeroed.
    """

    def __init__(
        self,
        modalities: Mapping[str, Modality],
        *,
        embedding_width: int,
        dropout: Mapping[str, float],
        rngs: nnx.Rngs,
    ):
        if embedding_width < 1 or not all(0 <= rate < 1 for rate in dropout.values()):
            raise UserError(
                "embedding_width must be positive, and a modality's dropout at least 0 and below 1."
            )
        self.channels = embedding_width + max(modality.channels for modality in modalities.values())
        self.modalities = nnx.Dict(modalities)
        self.embeddings = nnx.Dict(
            {
                name: nnx.Param(table_init(rngs.params(), (self.channels - modality.channels,)))
                for name, modality in modalities.items()
            }
        )
        self.dropout = tuple((name, dropout.get(name, 0.0)) for name in sorted(modalities))

    def __call__(self, inputs: Mapping[str, Any], key: jax.Array | None) -> list[Tokens]:
        groups = []
        for name, rate in self.dropout:
            noise = Noise(key, branch_drop_rate=jax.numpy.asarray(rate)).at(name)
            tokens = self.modalities[name](noise.drop_branch(inputs[name]), noise.at("modality").key)
            groups += [group.with_suffix(self.embeddings[name][...]) for group in tokens]
        return groups

    def drawn_grid(self, tokens: Tokens) -> tuple[int, ...]:
        return self.modalities[self.dropout[-1][0]].drawn_grid(tokens)


class AudioAndVideo(Fusion):
    """For `vidjax.data.ClipsWithSound`."""

    def __init__(
        self,
        *,
        input_shape: Mapping[str, tuple[int, ...]],
        audio: Call,
        video: Call,
        embedding_width: int = 4,
        video_dropout: float = 0.3,
        audio_dropout: float = 0.0,
        rngs: nnx.Rngs,
    ):
        if not isinstance(input_shape, Mapping):
            raise UserError("AudioAndVideo needs inputs with both, such as ClipsWithSound.")
        modalities = {
            name: call.build(input_shape=input_shape[name], rngs=rngs)
            for name, call in (("audio", audio), ("video", video))
        }
        super().__init__(
            modalities,
            embedding_width=embedding_width,
            dropout={"audio": audio_dropout, "video": video_dropout},
            rngs=rngs,
        )
