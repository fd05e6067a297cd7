"""The KV cache: what it holds, what can be reused or shifted, and its snapshots."""
