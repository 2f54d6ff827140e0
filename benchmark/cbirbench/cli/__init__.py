"""The `bench` command. Each subcommand parses, calls the library and prints; heavy imports wait until then."""

import atexit
import gc
import sys

import typer

from cbirbench.api.errors import InputError
from cbirbench.cli import (
    audit,
    cache,
    check,
    compare,
    embed,
    index,
    listing,
    new,
    publish,
    run,
    score,
    search,
    splits,
    verify,
)

app = typer.Typer(
    help="Benchmark image retrieval methods on shared splits.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("run")(run.command)
app.command("compare")(compare.command)
app.command("embed")(embed.command)
app.command("list")(listing.command)
app.command("score")(score.command)
app.command("splits")(splits.command)
app.command("audit")(audit.command)
app.command("publish")(publish.command)
app.command("verify")(verify.command)
app.command("index")(index.command)
app.command("search")(search.command)
app.command("new")(new.command)
app.command("check")(check.command)
app.add_typer(cache.app, name="cache")


def _skip_the_last_collection() -> None:
    """Python would spend a third of a second collecting torch on its way out."""
    if "triton" not in sys.modules:  # which prints a list of leaks unless it is collected
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    """Exit status: 0 done, 1 a run or check failed, 2 bad usage or input, 130 interrupted."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    atexit.register(_skip_the_last_collection)
    gc.set_threshold(*gc.get_threshold()[:2], 100)  # or Python collects torch several times while a long sheet is read
    try:
        app(arguments, prog_name="bench")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
