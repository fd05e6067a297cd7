"""From logits to text: constraints, logprobs, speculation and detokenizing."""
