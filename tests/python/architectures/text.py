"""Models of text, from transformers."""

from models import ENCODER, padding_mask

from .catalogue import VOCABULARY, add_transformers, tokens

TEXT = ENCODER | {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}


def prompts():
    return {"input_ids": tokens(2, 13)}


def padded():
    return {"input_ids": tokens(2, 19), "attention_mask": padding_mask(19, 11)}


def translations():
    return padded() | {"decoder_input_ids": tokens(2, 7)}


def encoder(name, model_class, inputs=padded, **settings):
    add_transformers(name, model_class, inputs, **TEXT | settings)


def decoder(name, model_class, **settings):
    add_transformers(name, model_class, prompts, **TEXT | {"use_cache": False} | settings)


encoder("bert", "BertForMaskedLM")
encoder("roberta", "RobertaModel")
encoder("distilbert", "DistilBertModel", hidden_dim=112)
encoder("albert", "AlbertModel", embedding_size=32)
encoder("electra", "ElectraModel", embedding_size=32)
encoder("deberta_v2", "DebertaV2Model", relative_attention=True, pos_att_type=["p2c", "c2p"])
encoder("mpnet", "MPNetModel")
encoder("modernbert", "ModernBertModel", local_attention=8, cls_token_id=3, sep_token_id=4)
encoder("roformer", "RoFormerModel")
encoder("convbert", "ConvBertModel", embedding_size=32)
encoder("fnet", "FNetModel", prompts)

GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
decoder("gpt2", "GPT2LMHeadModel")
decoder("gpt_neox", "GPTNeoXForCausalLM")
decoder("gptj", "GPTJForCausalLM", rotary_dim=8)
decoder("opt", "OPTForCausalLM", ffn_dim=112, word_embed_proj_dim=32, init_std=0.1)
decoder("bloom", "BloomForCausalLM")
decoder("falcon", "FalconForCausalLM")
decoder("llama", "LlamaForCausalLM", **GROUPED)
decoder("mistral", "MistralForCausalLM", **GROUPED, sliding_window=8)
decoder("qwen3", "Qwen3ForCausalLM", **GROUPED)
decoder("gemma2", "Gemma2ForCausalLM", **GROUPED, sliding_window=8)
decoder("gemma3", "Gemma3ForCausalLM", **GROUPED, sliding_window=8)
decoder("phi3", "Phi3ForCausalLM")
decoder("olmo2", "Olmo2ForCausalLM")
decoder("mamba", "MambaForCausalLM", state_size=8)
decoder("rwkv", "RwkvForCausalLM")

TWO_EXPERTS = GROUPED | {"num_experts_per_tok": 2}
decoder("mixtral", "MixtralForCausalLM", **TWO_EXPERTS, num_local_experts=4)
decoder("qwen3_moe", "Qwen3MoeForCausalLM", **TWO_EXPERTS, num_experts=8, moe_intermediate_size=32)
decoder("llama4", "Llama4ForCausalLM", **GROUPED, num_local_experts=4, intermediate_size_mlp=112)

T5 = {"d_model": 64, "d_kv": 16, "d_ff": 112, "num_layers": 2, "num_heads": 4}
SEQUENCES = {
    "d_model": 64,
    "init_std": 0.1,
    **dict.fromkeys(["encoder_layers", "decoder_layers"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 112),
}
UNCACHED = {"vocab_size": VOCABULARY, "use_cache": False, "pad_token_id": 0}
add_transformers("t5", "T5ForConditionalGeneration", translations, **T5, **UNCACHED)
add_transformers("bart", "BartForConditionalGeneration", translations, **SEQUENCES, **UNCACHED)
add_transformers("marian", "MarianMTModel", translations, **SEQUENCES, **UNCACHED)
