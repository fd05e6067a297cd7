"""Programs for long runs: `make soak`, `make kills`, `make monkey` and `make fuzz`."""
