"""The `chatui` command, and the one place where its failures are shown."""

import gc
import sys


def main() -> None:
    # Nearly all that starting creates is here to stay, so collecting would only delay the chat.
    gc.disable()
    from chatui.cli.application import application
    from chatui.cli.console import complain, prepare_output, started
    from chatui.errors import ChatuiError, UsageError

    prepare_output()
    command = next(iter(sys.argv[1:]), None)
    app = application(command)
    if command != "run":
        started()
    try:
        app(prog_name="chatui")
    except ChatuiError as error:
        complain(f"chatui: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        from chatui.cli.crashes import explain

        complain(f"chatui: {explain(error)}")
        sys.exit(1)
