"""What a user picks from: models, presets and themes, with their download and conversion."""
