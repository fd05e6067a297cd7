"""`python -m chatui`."""

from chatui.cli import main

main()
