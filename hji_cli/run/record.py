"""What a run keeps: its checkpoint's content, and the files of its directory if it has one."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from hji_cli.problem.equation import Equation
from hji_cli.result import Result
from hji_cli.run.request import Request
from hji_cli.run.signals import holding_signals
from hji_cli.solvers.budget import Budget
from hji_cli.solvers.solution import Solution
from hji_cli.solvers.solver import Solver
from hji_cli.storage import run_directory as files
from hji_cli.storage.checkpoint import (
    new_content,
    read_checkpoint,
    stored_solution,
    write_checkpoint,
)

PACKAGES = ("hji", "numpy", "hydra-core")
VERSIONS = {name: version(name) for name in PACKAGES} | {
    "torch": str(torch.__version__),  # with its build, such as +cpu
    "python": platform.python_version(),
}


class Record:
    """Nothing is written before `begin`, so a refused run leaves its directory as it was.

    Once a solution has been kept, further training goes on beside it, as `latest_solution`.
    """

    def __init__(self, request: Request, equation: Equation, stored: dict[str, Any] | None):
        self.request, self.directory, self.equation = request, request.directory, equation
        self.content = stored or new_content(request.config.plain(), equation)
        self.rows: list[dict[str, Any]] = self.content["metrics"]
        summary = self.content["summary"]
        self.step, self.seconds = summary.get("steps", 0), summary.get("seconds", 0.0)
        self.findings: dict[str, Any] = {}  # of the solution that is kept
        if "solution_step" in summary:
            self.findings = {k: v for k, v in summary.items() if k not in ("message", "target_met")}

    def begin(self, points: dict[str, Any] | None) -> None:
        self.content["points"] = points
        if self.directory:
            if files.read_config(self.directory) is None:
                files.write_config(self.directory, self.content["config"], self.request.overrides)
            files.write_metrics(self.directory, self.rows)

    def add_row(self, row: dict[str, Any]) -> None:
        """A trial's solution is kept only until the full schedule has a smaller residual."""
        self.rows.append(row)
        if "trial_residual" in self.findings and row["residual"] < self.findings["trial_residual"]:
            self.content["solution"] = self.content["latest_solution"]
            self.content["latest_solution"], self.findings = None, {}
        if self.directory:
            files.write_metrics(self.directory, self.rows, only_last=True)

    def save_progress(self, solver: Solver, budget: Budget) -> None:
        """Until a run ends it counts as interrupted, as a kill leaves it."""
        state = None if solver.solution is None else solver.solution.state()
        self.content["latest_solution" if self.findings else "solution"] = state
        self.content |= {"training": solver.state(), "budget": budget.state()}
        self.seconds = budget.seconds
        self.save("interrupted")

    def keep(self, solution: Solution, findings: dict[str, Any]) -> None:
        """Make this the run's answer. `findings` has the step that it dates from."""
        latest = self.content["latest_solution"] or self.content["solution"]
        is_latest = findings["solution_step"] == self.step
        self.content["solution"] = latest if is_latest else solution.state()
        self.content["latest_solution"], self.findings = None if is_latest else latest, findings

    def save(self, status: str) -> None:
        config = self.request.config
        summary = {"status": status, "seconds": round(self.seconds, 3), "steps": self.step}
        setting = {
            "problem": config.problem["name"],
            "method": config.method,
            "seed": config.seed,
            "device": str(self.equation.device),
            "threads": torch.get_num_threads(),
            "versions": VERSIONS,
        }
        found = {"estimated_error": None} | self.findings  # which may be an earlier summary
        found = {key: value for key, value in found.items() if key not in summary}
        self.content["summary"] = files.as_json(summary | found | setting)
        self._write()

    def diverged(self, cause: str) -> int:
        """Go back to the last checkpoint, and return its step."""
        assert self.directory is not None
        self.content = read_checkpoint(self.directory / files.CHECKPOINT)
        self.content["summary"] |= {"status": "diverged", "message": cause}
        self._write()
        return self.content["summary"]["steps"]

    def restore_summary(self) -> None:
        """A kill may have come between the checkpoint and summary.json."""
        assert self.directory is not None
        if files.read_json(self.directory / files.SUMMARY).get("status") != "finished":
            files.write_json(self.directory / files.SUMMARY, self.content["summary"])

    def result(self, solution: Solution | None = None) -> Result:
        solution = solution or stored_solution(self.content, self.equation)
        return Result(solution, content=self.content, directory=self.directory)

    def _write(self) -> None:
        if self.directory:
            with holding_signals():
                write_checkpoint(self.directory / files.CHECKPOINT, self.content)
                files.write_json(self.directory / files.SUMMARY, self.content["summary"])
