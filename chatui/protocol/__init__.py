"""What a front and a backend say to each other, and the rules that all backends share."""
