"""Language models of transformers with a few random weights, and a tokeniser of bytes for them."""

import tokenizers
import torch
import transformers

SPECIAL_TOKENS = ["<pad>", "<|start|>", "<|end|>"]
VOCABULARY, END = 256 + len(SPECIAL_TOKENS), 2
TEMPLATE = """{% for message in messages %}
    {% if message.role == "tool" %}{{ raise_exception("no tools") }}{% endif %}
{{ bos_token }}{{ message.role }}: {% generation %}{{ message.content }}{% endgeneration %}<|end|>
{% endfor %}
{% if add_generation_prompt %}{{ bos_token }}assistant: {% endif %}"""

_COMMON = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": END}
_LLAMA = {
    **{"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3},
}
_CONFIGS = {
    "llama": _LLAMA,
    "mistral": {**_LLAMA, "sliding_window": 12},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3},
    "opt": {
        "hidden_size": 32,
        "ffn_dim": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "word_embed_proj_dim": 32,
    },
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "decoder_start_token_id": 0},
}


def model(name="llama", **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **_COMMON | _CONFIGS[name] | changes)
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tokenizer():
    pieces = [*SPECIAL_TOKENS, *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({x: i for i, x in enumerate(pieces)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    names = dict(zip(("pad_token", "bos_token", "eos_token"), SPECIAL_TOKENS, strict=True))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, chat_template=TEMPLATE, **names
    )
