"""What a user picks from: models, adapters, presets and themes."""
