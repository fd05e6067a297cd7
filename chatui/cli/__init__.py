"""The `chatui` command, and the one place where its failures are shown."""

import gc
import os
import sys


def main() -> None:
    # Nearly all that starting creates is here to stay, so collecting would only delay the chat.
    gc.disable()
    from chatui.cli.application import OVERVIEW, application, as_meant
    from chatui.cli.console import complain, prepare_output, started
    from chatui.errors import ChatuiError, UsageError

    prepare_output()
    arguments = as_meant(sys.argv[1:]) if sys.argv[1:] else []
    if not (arguments or "_CHATUI_COMPLETE" in os.environ):
        if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
            return print(OVERVIEW, end="")
        arguments = ["run"]
    command = next(iter(arguments), None)
    app = application(command)
    if command != "run":
        started()
    try:
        app(arguments, prog_name="chatui")
    except ChatuiError as error:
        complain(f"chatui: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        from chatui.cli.crashes import explain

        complain(f"chatui: {explain(error)}")
        sys.exit(1)
