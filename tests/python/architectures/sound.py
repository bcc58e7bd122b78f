"""Models of speech and other sound."""

import torch
from torch import nn, randn

from models import ENCODER, padding_mask

from .catalogue import ARCHITECTURES, VOCABULARY, Architecture, add_transformers, tokens
from .text import SEQUENCES, UNCACHED


class LogMel(nn.Module):
    """Whisper's front end: from samples at 16 kHz to 80 bands, a hundred times a second."""

    def __init__(self):
        import transformers

        super().__init__()
        filters = transformers.WhisperFeatureExtractor().mel_filters
        self.register_buffer("filters", torch.tensor(filters.T, dtype=torch.float32))

    def forward(self, samples):
        spectrum = torch.stft(samples, 400, 160, window=torch.hann_window(400), return_complex=True)
        bands = (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return (torch.maximum(bands, bands.max() - 8) + 4) / 4


def waves():
    return {"input_values": randn(2, 1600)}


ARCHITECTURES["whisper_log_mel"] = Architecture("torch", lambda: (LogMel(), (randn(2, 16_000),)))
add_transformers(
    "whisper",
    "WhisperForConditionalGeneration",
    lambda: {"input_features": randn(2, 20, 100), "decoder_input_ids": tokens(2, 7)},
    **SEQUENCES,
    **UNCACHED,
    num_mel_bins=20,
    max_source_positions=50,
)

WAVES = ENCODER | {
    "conv_dim": (32, 32, 32),
    "conv_stride": (5, 2, 2),
    "conv_kernel": (10, 3, 3),
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
}
add_transformers("wav2vec2", "Wav2Vec2ForCTC", waves, **WAVES)
add_transformers("hubert", "HubertModel", waves, **WAVES)
add_transformers("wavlm", "WavLMModel", waves, **WAVES)
add_transformers("conformer", "Wav2Vec2ConformerModel", waves, **WAVES)
add_transformers(
    "ast",
    "ASTForAudioClassification",
    lambda: {"input_values": randn(2, 64, 32)},
    **ENCODER,
    max_length=64,
    num_mel_bins=32,
)
# Without noise, since Tenon's random numbers are not PyTorch's.
add_transformers(
    "vits",
    "VitsModel",
    lambda: {"input_ids": tokens(2, 9), "attention_mask": padding_mask(9, 6)},
    vocab_size=VOCABULARY,
    hidden_size=32,
    num_hidden_layers=2,
    ffn_dim=64,
    flow_size=16,
    spectrogram_bins=17,
    upsample_initial_channel=32,
    upsample_rates=[4, 2],
    upsample_kernel_sizes=[8, 4],
    resblock_kernel_sizes=[3],
    resblock_dilation_sizes=[[1, 3]],
    duration_predictor_num_flows=2,
    prior_encoder_num_flows=2,
    prior_encoder_num_wavenet_layers=2,
    posterior_encoder_num_wavenet_layers=2,
    noise_scale=0.0,
    noise_scale_duration=0.0,
)
