"""The command line. Each command's module has `add_arguments(parser)` and `run_command(args) -> exit status`."""
