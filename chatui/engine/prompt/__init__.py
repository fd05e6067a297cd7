"""From messages to tokens, through the model's chat template."""
