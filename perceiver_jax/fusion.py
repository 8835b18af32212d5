"""Several modalities in one input array, as in the paper's AudioSet experiments."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from perceiver_jax.modalities import Modality, table_init
from perceiver_jax.tokens import Tokens
from vidjax.errors import UserError, check_rates
from vidjax.layers import Noise, StochasticModule
from vidjax.model.calls import Call


class Fusion(Modality, StochasticModule):
    """Takes a dictionary of inputs, and gives the tokens of each, in the order of their names.

    A learned modality embedding is appended to every token. Its width makes all tokens equally wide.

    Args:
        embedding_width: the width of the embedding of the widest modality.
        dropout: for each name, the probability that this whole input of a training example is zeroed.
    """

    def __init__(
        self,
        modalities: Mapping[str, Modality],
        *,
        embedding_width: int,
        dropout: Mapping[str, float],
        rngs: nnx.Rngs,
    ):
        if embedding_width < 1:
            raise UserError(f"embedding_width must be positive, not {embedding_width}.")
        check_rates(**{f"{name}_dropout": rate for name, rate in dropout.items()})

        self.names = tuple(sorted(modalities))
        self.dropout_rates = tuple(dropout.get(name, 0.0) for name in self.names)
        self.channels = embedding_width + max(modality.channels for modality in modalities.values())
        self.modalities = nnx.Dict(modalities)
        embeddings = {}
        for name, modality in modalities.items():
            missing_channels = self.channels - modality.channels
            embeddings[name] = nnx.Param(table_init(rngs.params(), (missing_channels,)))
        self.embeddings = nnx.Dict(embeddings)

    def __call__(self, inputs: Mapping[str, Any], key: jax.Array | None) -> list[Tokens]:
        self._require_key(key, *self.dropout_rates)
        groups = []
        for name, rate in zip(self.names, self.dropout_rates, strict=True):
            noise = Noise(key, branch_drop_rate=jnp.asarray(rate)).at(name)
            # The input is zeroed before it gets its positions, and the examples that stay are not rescaled.
            kept_inputs = noise.drop_branch(inputs[name])
            for tokens in self.modalities[name](kept_inputs, noise.at("modality").key):
                groups.append(tokens.with_suffix(self.embeddings[name][...]))
        return groups

    def attention_grid(self, tokens: Tokens) -> tuple[int, ...]:
        return self.modalities[self.names[-1]].attention_grid(tokens)


class AudioAndVideo(Fusion):
    """The paper's audio and video model, with its video dropout. It takes `vidjax.data.ClipsWithSound`."""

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
            raise UserError("AudioAndVideo needs inputs with both audio and video, such as ClipsWithSound.")
        modalities = {
            "audio": audio(input_shape=input_shape["audio"], rngs=rngs),
            "video": video(input_shape=input_shape["video"], rngs=rngs),
        }
        dropout = {"audio": audio_dropout, "video": video_dropout}
        super().__init__(modalities, embedding_width=embedding_width, dropout=dropout, rngs=rngs)
