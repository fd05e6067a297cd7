"""Reads Markdown as models write it, which is more loosely than CommonMark allows."""
