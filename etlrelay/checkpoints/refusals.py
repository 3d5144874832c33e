"""What cannot go in segments, found before anything runs."""

from etlrelay.core.extension import RecoverableSink
from etlrelay.core.inspect import Side, inner_plans
from etlrelay.core.plan import Node, Plan, Role


def require_segmentable(plan: Plan, *, is_saved: bool, meant: bool = False) -> None:
    """`meant` is true inside `PerSegment`."""
    for node in plan:
        is_meant = meant or node.per_segment
        _require_adding(node)
        if not is_meant:
            if node.traits.if_cut:
                raise ValueError(f"{node.label} cannot run in segments: {node.traits.if_cut}")
            _require_stateless(node, is_saved=is_saved)
        for inner in inner_plans(node):
            # An inner source is read once, from start to end, whatever the segments.
            require_segmentable(
                inner, is_saved=is_saved, meant=is_meant or inner[0].role is Role.SOURCE
            )
        for side in node.traits.inner:
            if isinstance(side, Side):
                require_segmentable(side._plan, is_saved=is_saved, meant=is_meant)


def _require_adding(node: Node) -> None:
    if node.role is Role.SINK and node.traits.replaces is not None:
        raise ValueError(
            f"{node.label} replaces its output, so under a checkpoint it would keep only the last "
            'segment. Use a sink that adds, such as FolderSink(path, mode="append"), or SqlSink '
            'with mode="append" or "upsert".'
        )


def _require_stateless(node: Node, *, is_saved: bool) -> None:
    traits = node.traits
    # A processor stays bound for the whole run, so only a restart could make it forget.
    is_bound = is_saved and node.role is Role.PROCESSOR and node.uses_hook
    if (node.role is Role.STAGE or is_bound) and not traits.stateless and not traits.stateful:
        fix = getattr(node.part, "_under_a_checkpoint", None) or (
            "A step of your own can say Traits(stateless=True), or keep what it remembers in "
            "run.state() and say Traits(stateful=True)."
        )
        raise ValueError(
            f"{node.label} may remember earlier items, which a checkpoint would make it forget. "
            f"{fix} If it is meant to start afresh in each segment, write PerSegment({node.label})."
        )
    if node.role is Role.SINK and not node.uses_hook:
        once = (
            "What it passes to super().write() is still written exactly once."
            if isinstance(node.part, RecoverableSink)
            else "For each item exactly once, make it an etlrelay.ext.RecoverableSink."
        )
        raise ValueError(
            f"a checkpoint calls the write() of {node.label} once for each segment, and after a "
            f"crash it may repeat one. If that is meant, write PerSegment({node.label}). {once}"
        )
