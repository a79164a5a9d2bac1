"""What a run shows: a line for each stage, its results, how far it is, and an error's cause last.

Jobs write only to their logs, and this follows those, so a job on another node is shown like one here.
Snakemake's own account stays whole in .snakemake/log.
"""

import atexit
import logging
import re
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from tiertune.chain.plan import ROUTINE_REASON
from tiertune.job_logs import JobLog, Progress
from tiertune.logs import NOTICE
from tiertune.workflow.screen import Screen
from tiertune.workflow.stages import RunStage, Workflow, only_copies

LOG_ONLY = "--log-only"

_POLL_SECONDS = 0.2
_SECONDS_BETWEEN_LINES = (15, 600)
"""Where no line can be redrawn, the wait for the next grows with the job's age, within these bounds."""
_ONLY_THAT_A_JOB_FAILED = ("Exiting because a job execution failed", "At least one job did not complete")
_OF_THE_PLACEHOLDER = "when the DAG was created:\n{'results/report.html'}"
"""Snakemake warns on finding the note that stands in for that page."""
_HOW_IT_ENDED = re.compile(r"died with <Signals\.(\w+)|non-zero (exit status \d+)")


@dataclass
class _Running:
    label: str
    log: JobLog
    least_level: int
    started: float = field(default_factory=time.monotonic)
    reported: float = field(default_factory=time.monotonic)
    shown: Progress | None = None


class Console:
    """A filter on Snakemake's handler for the terminal, which says in its own words what it holds back."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow
        self._lock = threading.RLock()
        self._running: dict[int, _Running] = {}
        self._causes: dict[int, str] = {}
        self._begun: list[int] = []
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._has_failed, self._how_it_ended, self._speaker = False, "ended", ""
        handlers = logging.getLogger("snakemake.logging").handlers
        self._handler = next((each for each in handlers if each.name == "DefaultStreamHandler"), None)
        if isinstance(self._handler, logging.StreamHandler):
            self._screen = Screen(self._handler.stream)
            self._handler.filters.insert(0, self)
            atexit.register(self._show_causes)

    @property
    def is_on(self) -> bool:
        """Plans, summaries, `--verbose` and logger plugins are left to Snakemake."""
        workflow, output = self._workflow, self._workflow.output_settings
        executes = workflow.executor_plugin is not None and not (workflow.dryrun or workflow.touch)
        in_full = output.verbose or output.debug_dag or logging.getLogger("tiertune").level == logging.DEBUG
        return bool(self._handler and workflow.is_main_process and executes and not in_full)

    def say(self, text: str) -> None:
        if self.is_on and not self._workflow.output_settings.quiet:
            self._screen.write(text)

    def filter(self, record: logging.LogRecord) -> bool:
        if _event(record) == "WORKFLOW_STARTED":  # It comes before the kind of run is known.
            return bool(self._workflow.output_settings.verbose)
        if not self.is_on:
            return True
        with self._lock:
            if self._passes(record):
                self._screen.draw("")
                return True
            return False

    def _passes(self, record: logging.LogRecord) -> bool:
        fields, text = vars(record), str(record.msg)
        match _event(record):
            case "JOB_INFO":
                self._begin(fields["jobid"], fields["rule_name"], fields["rule_msg"])
                return False
            case "JOB_FINISHED":
                self._end(fields["job_id"])
                return False
            case "JOB_ERROR":
                self._has_failed = True
                return not self._fail(fields["jobid"], fields["rule_msg"])
            case "ERROR" if LOG_ONLY in text and (ending := _HOW_IT_ENDED.search(text)):
                self._how_it_ended = f"was ended by {ending[1]}" if ending[1] else f"ended with {ending[2]}"
                return False
            case "SHELLCMD":
                return True
        if text.endswith(_OF_THE_PLACEHOLDER):
            return False
        if record.levelno > logging.INFO:
            return not (self._has_failed and any(words in text for words in _ONLY_THAT_A_JOB_FAILED))
        # An executor's plugin or the project's own Snakefile may have something to say.
        is_routine = "snakemake" in Path(record.pathname).parts[-3:-1]
        return not is_routine or text.startswith("Nothing to be done")

    def _begin(self, number: int, rule_name: str, message: str | None) -> None:
        rule = self._workflow.get_rule(rule_name)
        if rule.norun:
            return
        if self._follower.ident is None:
            self._follower.start()
        self._causes.pop(number, None)
        jobs = [job for job in self._workflow.dag.needrun_jobs(exclude_finished=False) if not job.rule.norun]
        heading = ROUTINE_REASON.sub("", message or rule_name)
        label, copies = heading.partition(":")[0], only_copies(rule)
        # To its reader, copying an export out of the store is the end of the stage that made it.
        if not copies:
            if number not in self._begun:
                self._begun.append(number)
            stages = sum(not only_copies(job.rule) for job in jobs)
            self.say(f"[{self._begun.index(number) + 1}/{stages}] {heading}")
            self._speaker = label
        if isinstance(rule.shellcmd, RunStage):
            log = Path(next(job.log[0] for job in jobs if job.jobid == number)).with_name(f"{label}.log")
            # Snakemake deletes the last run's log only later, and none for a rule that only copies.
            follower = JobLog(log)
            if not copies:
                log.unlink(missing_ok=True)
            follower.read()
            self._running[number] = _Running(label, follower, logging.WARNING if copies else NOTICE)

    def _end(self, number: int) -> _Running | None:
        if job := self._running.pop(number, None):
            self._relay(job)
            self._draw()
        return job

    def _fail(self, number: int, from_executor: str | None) -> bool:
        """False for a rule that is not a stage, of which Snakemake's message is all that is known."""
        job = self._end(number)
        if job is None:
            return False
        if from_executor:
            self._screen.write(from_executor.strip())
        silent = f"Error: {job.label} {self._how_it_ended}, and its log gives no cause."
        if "SIGKILL" in silent:
            silent += " The system does that when memory runs out."
        cause = "\n".join([f"{job.label} failed. Its log is {job.log.path}.", *(job.log.errors or [silent])])
        self._causes[number], self._how_it_ended = cause, "ended"
        # Other jobs may go on for hours, and this one may be tried again.
        settings = self._workflow.execution_settings
        if self._running or settings.keep_going or settings.retries:
            self._screen.write(cause, style="red")
        return True

    def _show_causes(self) -> None:
        with self._lock:
            for number in list(self._running):  # Snakemake was stopped, and has not reported these.
                if (job := self._end(number)) and job.log.errors:
                    self._causes[number] = "\n".join(job.log.errors)
            for cause in self._causes.values():
                self._screen.write(cause, style="red")

    def _follow(self) -> None:
        while True:
            with self._lock:
                for job in self._running.values():
                    self._relay(job)
                    self._report_now_and_then(job)
                self._draw()
            time.sleep(_POLL_SECONDS)

    def _relay(self, job: _Running) -> None:
        for entry in job.log.read():
            if job.least_level <= entry.level < logging.ERROR:
                named = job.label == self._speaker or entry.text.startswith(job.label)
                text = entry.text if named else f"{job.label}: {entry.text}"
                style = "yellow" if entry.level >= logging.WARNING else None
                self._screen.write("  " + text.replace("\n", "\n  "), style=style)

    def _report_now_and_then(self, job: _Running) -> None:
        now, (least, most) = time.monotonic(), _SECONDS_BETWEEN_LINES
        is_time = now - job.reported >= min(max((job.reported - job.started) / 2, least), most)
        if is_time and job.log.progress and job.log.progress != job.shown and not self._screen.is_live:
            job.reported, job.shown = now, job.log.progress
            named = "" if job.label == self._speaker else f"{job.label}: "
            self.say(f"  {named}{job.log.progress.text}")

    def _draw(self) -> None:
        """Jobs that run side by side take turns on the one line."""
        shown = [progress for job in self._running.values() if (progress := job.log.progress)]
        if not shown or self._workflow.output_settings.quiet:
            self._screen.draw("")
            return
        progress = shown[int(time.monotonic() / 3) % len(shown)]
        share = (progress.done or 0) / progress.total if progress.total else None
        self._screen.draw(progress.text, share)


def _event(record: logging.LogRecord) -> str | None:
    return getattr(getattr(record, "event", None), "name", None)
