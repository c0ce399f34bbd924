"""Files of token ids: raw, llm.c's and Megatron's."""
