"""Starts an external program: takes off its wrappers, then reads it if it is a shell script, or else records it."""

from __future__ import annotations

import os

from preflight.facts.place import Place
from preflight.facts.script import UNKNOWN_TEXT, Cause, Consequence, Fault, Mistake, Uncertainty
from preflight.shell.command import Word
from preflight.shell.commands import slurm
from preflight.shell.commands.call import Call
from preflight.shell.commands.options import apply_shell_options
from preflight.shell.commands.utilities import note_effect, run_utility
from preflight.shell.interpreter.process import Process
from preflight.shell.interpreter.script_files import NoScript, known_part, load_script
from preflight.shell.interpreter.shell import Shell
from preflight.shell.interpreter.state import PRESUMED_SUCCESS, State, Variable
from preflight.shell.mistakes.line_endings import carriage_return_mistake
from preflight.shell.mistakes.missing_scripts import missing_script, report_unread
from preflight.shell.names import (
    LAUNCHERS,
    SCRIPT_SUFFIXES,
    SHELLS,
    WRAPPERS,
    may_be_script,
    names,
    program_name,
    runs_preflight_module,
)
from preflight.shell.syntax.script import Script
from preflight.shell.unknowns import as_items

#: The launcher readers model it, since its text only builds a command for `eval`.
_MSRUN_LAUNCHER = "msrun_launcher.sh"
#: Not the shell's own words, conda's functions, or what takes the job elsewhere: that may be checked from any machine.
_MUST_BE_ON_PATH = names("mpirun mpiexec numactl taskset chrt ionice unbuffer stdbuf sudo uv poetry pdm pipenv pixi")


def start_program(shell: Shell, words: list[Word], process: Process) -> None:
    """`process` is a copy for this program, which its wrappers change."""
    call = Call(shell, words, process)
    shell.state.status = PRESUMED_SUCCESS
    while call.words and _unwrap(call):
        shell.recording.budget.spend(1 + len(call.words) // 64)
    if not call.words:
        shell.state.write(UNKNOWN_TEXT)
        return
    path = call.words[0].text
    if program_name(path) in SHELLS:
        _start_shell(call, call.words)
    elif path.startswith("-") or path.isspace() or run_utility(shell, call.words, process):
        return  # The first two are left over from a broken continuation, which is reported as such.
    elif call.submitted or may_be_script(path):
        _execute(call)
    else:
        _record(call)


def _unwrap(call: Call) -> bool:
    if runs_preflight_module([word.text for word in call.words[:3]]):
        call.words = call.words[2:]
    name = program_name(call.words[0].text)
    if name not in WRAPPERS:
        return False
    from preflight.shell.commands.wrappers import UNWRAP  # Most scripts do not pay for this import.

    process = call.process
    if name in _MUST_BE_ON_PATH and call.words[0].text == name and _is_not_on_path(call, name):
        process.absent_wrapper = process.absent_wrapper or name
    return UNWRAP[name](call)


def _is_not_on_path(call: Call, name: str) -> bool:
    process = call.process
    is_known = not (process.elsewhere or process.other_user or process.cwd is None)
    is_known = is_known and UNKNOWN_TEXT not in process.env.get("PATH", UNKNOWN_TEXT)
    return is_known and call.shell.recording.disk.which(process, name) is None


def _record(call: Call) -> None:
    shell = call.shell
    if not shell.in_substitution or call.submitted or program_name(call.words[0].text) in LAUNCHERS:
        shell.recording.add_command(call.words, call.process, shell.conditional, _places_of_variables(call))
    note_effect(shell, call.words, call.process)
    shell.state.write(UNKNOWN_TEXT)
    shell.state.input = UNKNOWN_TEXT


def _places_of_variables(call: Call) -> dict[str, Place | None]:
    """Where each exported variable was set whose value is not known."""
    return {
        name: call.shell.state.variable(name).place for name, value in call.process.env.items() if UNKNOWN_TEXT in value
    }


def _start_shell(call: Call, words: list[Word], script: Script | None = None) -> None:
    """`bash [options] script|-c string [arguments]`. `script` is the file, if that has been read already."""
    shell = call.shell
    options, rest = apply_shell_options(frozenset(), words[1:])
    rest = rest[1:] if rest and rest[0].text in ("--", "-") else rest
    if options & {"n", "--version", "--help"}:
        return
    if options & {"l", "i", "--login"} or call.process.env.get("BASH_ENV"):
        call.mark_variables_unknown(
            Cause.NOT_FOLLOWED, "BASH_ENV" if call.process.env.get("BASH_ENV") else "bash --login"
        )
    argument_zero = words[0].text
    if "c" in options and rest:
        script, rest = Script("", rest[0].text, origin=rest[0].place), rest[1:]
        argument_zero = rest[0].text if rest else argument_zero
        rest = rest[1:]
    elif "s" in options or not rest:
        script, shell.state.input = Script("", shell.state.input, origin=shell.place), UNKNOWN_TEXT
    elif program_name(rest[0].text) == _MSRUN_LAUNCHER:
        # The shell looks for its script in the working directory, which PATH need not name.
        call.words = [rest[0] if "/" in rest[0].text else rest[0]._replace(text=f"./{rest[0].text}"), *rest[1:]]
        _record(call)
        return
    else:
        argument_zero = rest[0].text
        found = script or load_script(argument_zero, call.process, shell.recording, search=True)
        if isinstance(found, NoScript):
            _report_unreadable(call, argument_zero, found)
            return
        script, rest = found, rest[1:]
        shell.recording.note_script_read()
    _run_child(call, words[0].text, script, argument_zero, options, as_items(rest))


def _run_child(
    call: Call, program: str, script: Script, argument_zero: str, options: frozenset[str], arguments: tuple[str, ...]
) -> None:
    shell = call.shell
    if call.submitted:
        slurm.enter_script(call, script.text)
    state = State(call.process, shell.recording.budget, arguments)
    state.options, state.input = options, shell.state.input
    state.output = None if shell.state.output is None or call.submitted else ""
    child = shell.child(state, script, argument_zero)
    child.in_substitution = shell.in_substitution and not call.submitted
    child.dash = _is_dash(call, program)
    if child.dash:
        for name in ("BASH", "BASH_VERSION"):  # A script may test these and start itself again with bash.
            state.bind(name, Variable())
    child.dialect = name if (name := program_name(program)) in ("zsh", "ksh") else None
    if child.dialect:
        child.undecided_depth += 1  # Their syntax and word splitting differ from what we follow.
    child.run_script(script)
    shell.wait_for(child)
    if call.submitted:
        shell.state.write(UNKNOWN_TEXT)
        shell.state.status = PRESUMED_SUCCESS


def _is_dash(call: Call, program: str) -> bool:
    if program_name(program) not in ("sh", "dash") or call.process.elsewhere or UNKNOWN_TEXT in program:
        return False
    path = program if "/" in program else call.shell.recording.disk.which(call.process, program)
    return program_name(os.path.realpath(path or program)) == "dash"


def _execute(call: Call) -> None:
    """A file that is run by its name, and so by the program on its `#!` line."""
    shell, process = call.shell, call.process
    name = call.words[0].text
    is_script = call.submitted or name.endswith(SCRIPT_SUFFIXES)
    on_path = "/" not in name and not call.submitted
    path = shell.recording.disk.which(process, name) if on_path else name
    script = load_script(path, process, shell.recording) if path else NoScript.UNKNOWN
    if isinstance(script, NoScript):
        if is_script and script is not NoScript.BINARY:
            _report_unreadable(call, name, script)
        else:
            _record(call)
        return
    interpreter = script.interpreter or ["bash" if is_script else ""]
    # pip writes a launcher this way when the path of its Python is too long for a `#!` line.
    if program_name(interpreter[0]) not in SHELLS or "'''exec'" in script.text[:100]:
        _record(call)
        return
    start = len(shell.recording.commands)
    early_exit = _why_it_cannot_start(call, script)
    _start_shell(call, [*(Word(text) for text in interpreter), Word("--"), *call.words], script)
    if early_exit:
        shell.report_breaking(early_exit, start)


def _why_it_cannot_start(call: Call, script: Script) -> Mistake | None:
    """Why the kernel or sbatch would not start the script at all."""
    if script.has_carriage_returns and (
        call.submitted or (script.saved.startswith("#!") and "\r" in script.saved_lines[0])
    ):
        return carriage_return_mistake(script)
    disk = call.shell.recording.disk
    path = os.path.join(call.shell.recording.folder, script.file or "")
    if call.process.environment_unknown or os.access(path, os.X_OK) or disk.may_change(path):
        return None
    return Mistake(Fault.SCRIPT_NOT_EXECUTABLE, script.place(None))


def _report_unreadable(call: Call, name: str, why: NoScript) -> None:
    shell = call.shell
    if call.submitted and not why.shell_fails_too:
        slurm.enter_script(call, "")
    if not why.shell_fails_too:
        report_unread(shell, name, why)
        _record(call)
        disk = shell.recording.disk
        disk.packages_unknown = disk.packages_unknown or Uncertainty(Cause.UNREAD_SCRIPT, known_part(name), shell.place)
        return
    mistake = missing_script(shell, name, why, Consequence.NOT_RUN)
    if shell.exits_on_failure:
        shell.report_ending_script(mistake)
    else:
        shell.report_breaking(mistake, len(shell.recording.commands))
