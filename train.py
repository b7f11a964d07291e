"""The `maltu` command, run from a checkout."""

from maltu_cli.main import main

if __name__ == "__main__":
    main()
