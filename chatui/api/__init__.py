"""What `import chatui` gives a script: a chat that blocks, and one that is awaited."""
