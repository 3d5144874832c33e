"""An input that lacks even its header is a failed export, and must not empty a target."""

from collections.abc import Callable

from etlrelay.ext import Run


def blank_inputs(run: Run) -> list[str]:
    """A source adds its name here if its format has a header, and it found none at all."""
    return run.resource(blank_inputs, list[str])


def refuse_to_empty(run: Run, target: str, has_rows: Callable[[], bool]) -> None:
    """For a sink that got no rows, before it replaces `target` with nothing."""
    if (blank := blank_inputs(run)) and has_rows():
        raise ValueError(
            f"{blank[0]} is blank, without even a header, and would empty {target}. Get the file "
            "again; or, if there really are no rows, give it its header line."
        )
