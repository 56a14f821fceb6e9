"""`if`, `case`, `&&` and `||`.

Where a condition cannot be decided, both ways are followed, and their states are joined afterwards. `mark` is the point
from which those states differ, and `shell.undecided_depth` counts the undecided conditions around the current command.
"""

from __future__ import annotations

from preflight.shell.interpreter.expansion import Expander
from preflight.shell.interpreter.patterns import matches
from preflight.shell.interpreter.shell import Shell
from preflight.shell.interpreter.state import PRESUMED_SUCCESS, State, join
from preflight.shell.syntax.tree import Case, If, Pipeline


def outcomes(state: State) -> tuple[State | None, State | None]:
    """The path on which the last command succeeded, and that on which it failed."""
    if not state.alive:
        return None, None
    if state.status not in (None, PRESUMED_SUCCESS):
        return (None, state) if state.status else (state, None)
    failed = state.copy()
    state.status, failed.status = 0, 1
    return state, failed


def _note_handler(shell: Shell, guarded: range) -> None:
    """Call it after the code that handles a failure of the recorded commands with these numbers.

    Unless that code ends in an error, their failure is tolerated.
    """
    if (shell.state.status or 0) <= 0:
        shell.recording.tolerated.update(guarded)


def run_if(shell: Shell, node: If) -> None:
    mark, undecided_depth = shell.state.mark(), shell.undecided_depth
    ended = []
    start, guarded = len(shell.recording.commands), range(0)
    for test, body in node.branches:
        shell.run_condition(test)
        guarded = guarded or range(start, len(shell.recording.commands))
        negated = bool(test) and test[-1].pipelines[-1].negated
        succeeded, failed = outcomes(shell.state)
        shell.undecided_depth += bool(succeeded and failed)
        if succeeded:
            shell.run_block(body)
            if negated:
                _note_handler(shell, guarded)
                guarded = range(0)
        if not failed:
            break
        if succeeded:
            ended.append(shell.state)
        shell.state, start = failed, len(shell.recording.commands)
    else:
        shell.state.status = shell.state.status if node.otherwise else 0
        shell.run_block(node.otherwise)
        _note_handler(shell, guarded)
    shell.state = join([shell.state, *ended], mark)
    shell.undecided_depth = undecided_depth


def run_case(shell: Shell, node: Case) -> None:
    mark, undecided_depth = shell.state.mark(), shell.undecided_depth
    expander = Expander(shell)
    subject = expander.text(node.subject)
    shell.state.status = 0
    ended: list[State] = []
    falling: list[State] = []
    for patterns, body, terminator in node.clauses:
        found = [matches(subject, expander.pattern(pattern)) for pattern in patterns] if shell.state.alive else []
        undecided = True not in found and (None in found or (bool(found) and "shopt" in shell.state.options))
        unmatched = shell.state
        if True in found or undecided:
            falling.append(unmatched.copy())
            unmatched.alive = undecided
        if not falling:
            continue
        shell.undecided_depth += undecided
        shell.state, falling = join(falling, mark), []
        shell.run_block(body)
        if terminator == ";;&":
            unmatched = join([unmatched, shell.state], mark)
        else:
            (falling if terminator == ";&" else ended).append(shell.state)
        shell.state = unmatched
    shell.state = join([shell.state, *falling, *ended], mark)
    shell.undecided_depth = undecided_depth


def run_chain(shell: Shell, pipelines: list[Pipeline]) -> None:
    mark, undecided_depth = shell.state.mark(), shell.undecided_depth
    #: The path that passed over the last pipeline.
    skipping: list[State] = []
    start = len(shell.recording.commands)
    for pipeline in pipelines:
        guarded = range(start, len(shell.recording.commands))
        if pipeline.joined_by:
            undecided = shell.state.status is None or (
                shell.state.status == PRESUMED_SUCCESS and pipeline.joined_by == "||"
            )
            shell.undecided_depth += undecided and shell.state.alive
            pairs = [outcomes(state) for state in (shell.state, *skipping)]
            succeeded, failed = ([path for path in paths if path] for paths in zip(*pairs))
            runs_on_failure = pipeline.joined_by == "||"
            running, skipping = (failed, succeeded) if runs_on_failure else (succeeded, failed)
            skipping = [join(skipping, mark)] if skipping else []
            if not running:
                shell.state = shell.state.copy()
                shell.state.alive = False
                continue
            shell.state = join(running, mark)
            if not skipping:
                shell.undecided_depth = undecided_depth
            elif runs_on_failure:
                shell.undecided_depth += 1
        last = pipeline is pipelines[-1]
        shell.condition_depth += not last
        shell.run_pipeline(pipeline)
        shell.condition_depth -= not last
        if pipeline.joined_by == "||":
            _note_handler(shell, guarded)
    presumed = shell.state.alive and shell.state.status == PRESUMED_SUCCESS and shell.undecided_depth == undecided_depth
    shell.state = join([shell.state, *skipping], mark)
    if presumed:
        shell.state.status = PRESUMED_SUCCESS
    shell.undecided_depth = undecided_depth
