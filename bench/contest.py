"""Measures one shape on one workload: finds the fastest peer, and runs it in turns with chorus."""

import argparse
import functools
import itertools
import random
import sys
from pathlib import Path

import measure
from measure import Attempt, NoFigure
from peer_settings import Setting, settings_for
from peers import Peer
from results import ARITHMETIC_FLAGS, TARGET_SHAPES, TARGETS, Result, Trial, fastest
from shape import SHAPES, work_needed, write_model
from tables import Seconds, format_seconds
from workloads import WORKLOADS, write_requests


@functools.cache
def gpu_roofline(device: str) -> measure.Roofline:
    """Measured once: a GPU's rates are steady, and starting torch takes longer than a job."""
    return measure.measure_roofline([sys.executable, measure.BENCH / "gpu_roofline.py", device])


class Contest:
    def __init__(self, args: argparse.Namespace, shape: str, workload: str) -> None:
        self.args, self.shape, self.workload = args, shape, workload
        self.name = f"{shape}, {workload}"
        self.model = args.folder / shape
        self.torch_device = "cpu" if args.emulated else args.device
        self.requests = list(WORKLOADS[workload](random.Random(0), args.scale))
        if args.emulated:
            self.requests = [(prompt[:8], 3) for prompt, _ in self.requests[:3]]
        self.tokens = sum(count for _, count in self.requests)
        self.work = work_needed(SHAPES[shape], self.requests)
        self.rooflines: list[measure.Roofline] = []
        self.computed_prompt_tokens = 0
        self.bf16_by_default = False
        self.best_peer: Peer | None = None
        write_model(SHAPES[shape], self.model)

    def job(self, turn: int) -> Path:
        """Each turn has other ids, so that a peer that stays loaded finds nothing in its cache."""
        vocabulary = SHAPES[self.shape].vocabulary
        shifted = [([(t + turn) % vocabulary for t in ids], count) for ids, count in self.requests]
        return write_requests(shifted, self.args.folder / f"{self.workload}.jsonl")

    def settings(self) -> list[Setting]:
        return [
            setting
            for setting in settings_for(
                SHAPES[self.shape], self.workload, self.args.device, self.torch_device
            )
            if setting.engine in self.args.peers
        ]

    def load_peer(self, setting: Setting) -> Peer:
        return Peer(setting, self.model, self.job(0), self.args.load_timeout)

    def reload_best_peer(self, setting: Setting) -> None:
        try:
            self.best_peer = self.load_peer(setting)
        except NoFigure as reason:
            raise SystemExit(f"{setting.engine} was the fastest, and now: {reason}") from None

    def drop_best_peer(self) -> None:
        if self.best_peer:
            self.best_peer.close()
        self.best_peer = None

    def screen(self, settings: list[Setting]) -> list[Trial]:
        """Runs each once, for no longer than the best so far, which stays loaded."""
        trials = []
        cut_off = self.args.peer_timeout
        for setting in settings:
            seconds: Seconds
            try:
                peer = self.load_peer(setting)
                seconds = peer.time(self.job(0), cut_off)
            except NoFigure as reason:
                seconds = str(reason)
            else:
                if self.best_peer and seconds >= cut_off:  # it ended just as it was to be cut off
                    peer.close()
                else:
                    self.drop_best_peer()
                    self.best_peer, cut_off = peer, seconds
            trials.append(Trial(setting.engine, setting.label, seconds))
            progress = f"{setting.engine}, {setting.label}: {format_seconds(seconds)}"
            print(f"{self.name}: {progress}", file=sys.stderr)
        return trials

    def time_roofline(self) -> float:
        if self.args.device == "cuda":
            self.rooflines.append(gpu_roofline(self.torch_device))
        else:
            self.rooflines.append(measure.measure_roofline([self.args.roofline]))
        return self.rooflines[-1].seconds(self.work)

    def chorus_attempt(self, *flags: str) -> Attempt:
        # Random weights repeat themselves, which would flatter speculation.
        command = [self.args.chorus, "generate", "--model", self.model, "--no-speculate"]
        command += ["--device", self.args.device, *flags]
        command += ["--warm-up"] if self.args.device == "cuda" and not self.args.emulated else []
        turns = itertools.count(1)

        def attempt() -> float:
            job = self.job(next(turns))
            run = measure.time_chorus(command, job, self.tokens, self.args.timeout)
            computed = max(self.computed_prompt_tokens, run.computed_prompt_tokens)
            self.computed_prompt_tokens = computed
            if not flags:
                self.bf16_by_default = run.bf16_products
            return run.seconds

        return attempt

    def peer_attempt(self, peer: Peer) -> Attempt:
        turns = itertools.count(1)
        return lambda: peer.time(self.job(next(turns)), self.args.peer_timeout)

    def take_turns(self) -> dict[str, Seconds]:
        repeats = self.args.repeats
        contestants = {
            "roofline": (repeats, self.time_roofline),
            "chorus": (repeats, self.chorus_attempt()),
        }
        if self.args.device == "cuda":
            contestants["deterministic"] = (repeats, self.chorus_attempt("--deterministic"))
        elif self.args.compare_products:
            contestants |= {flag: (repeats, self.chorus_attempt(flag)) for flag in ARITHMETIC_FLAGS}
        if self.args.peer_repeats == 0:
            self.drop_best_peer()
        if self.best_peer:
            contestants["peer"] = (self.args.peer_repeats, self.peer_attempt(self.best_peer))
        return measure.interleave(self.name, contestants)

    def run(self, conditions: str, earlier: list[Trial]) -> Result:
        """The fastest of the `earlier` trials goes first, or with --keep-trials alone."""
        favourite = fastest(earlier)
        key = (favourite.engine, favourite.setting) if favourite else None

        def is_favourite(setting: Setting) -> bool:
            return (setting.engine, setting.label) == key

        settings = sorted(self.settings(), key=is_favourite, reverse=True)
        try:
            if self.args.keep_trials and settings and is_favourite(settings[0]):
                trials = earlier
                self.reload_best_peer(settings[0])
            else:
                trials = self.screen(settings)
            times = self.take_turns()
        finally:
            self.drop_best_peer()

        winner = fastest(trials)
        once = winner.seconds if winner else trials[0].seconds if len(trials) == 1 else "none"
        least = float(times["roofline"])
        typical = min(self.rooflines, key=lambda roofline: abs(roofline.seconds(self.work) - least))
        has_target = self.args.device == "cpu" and self.shape in TARGET_SHAPES
        return Result(
            shape=self.shape,
            workload=self.workload,
            conditions=conditions,
            target=TARGETS[self.workload] if has_target and not self.args.emulated else None,
            repeats=self.args.repeats,
            generated_tokens=self.tokens,
            work=self.work,
            peak_rates=typical.summary,
            roofline=least,
            chorus=times["chorus"],
            deterministic=times.get("deterministic"),
            bf16_by_default=self.bf16_by_default,
            by_arithmetic={flag: times[flag] for flag in ARITHMETIC_FLAGS if flag in times},
            computed_prompt_tokens=self.computed_prompt_tokens,
            trials=trials,
            peer=times.get("peer", once),
        )
