"""`python -m fastapi_cron`: the same as the `fastapi-cron` command."""

from fastapi_cron.cli import main

if __name__ == "__main__":
    main(prog_name="fastapi-cron")
