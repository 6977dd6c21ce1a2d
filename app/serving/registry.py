"""The registry: the versions that this server has loaded, and how they compare with the shared folder."""

import contextlib
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from app.models.model import Model
from app.service.runs import Service
from app.service.workload import Outcome
from app.serving import batcher, repository
from app.serving.batcher import Answer, Batcher, Call, Execution
from app.serving.classification import Labels
from app.serving.config import Config
from app.serving.engine import Engine
from app.serving.interface import Interface
from app.serving.repository import Repository, Stamp, plain_name
from app.serving.statistics import Statistics
from app.serving.warmup import Warmup
from app.settings import Settings
from schemas.base import suggestion
from schemas.errors import Refusal
from schemas.protocol import State
from schemas.tensor import spec_of

# Warming that kills a worker sets off more warming, which must end.
_MOST_FAILED_WARM_UPS = 2


@dataclass(frozen=True)
class Idle:
    """A version that does not serve."""

    name: str
    number: int
    reason: str
    state: State = "UNAVAILABLE"
    # False where it was never meant to answer, so that a lower version is the default and is not standing in for it.
    may_be_default: bool = True

    def refusal(self) -> Refusal:
        what = f"version {self.number} of the model {self.name!r}"
        if self.state == "LOADING":
            return Refusal.of("not_ready", f"{what} is still {self.reason}")
        return Refusal.of("not_found", f"{what} is not being served: {self.reason}")


class Loaded:
    """A version that serves."""

    state: State = "READY"
    # Why a change to its files or configuration has not taken effect.
    reason = ""
    may_be_default = True

    def __init__(
        self, name: str, number: int, model: Model, config: Config, folder: Path, service: Service, settings: Settings
    ) -> None:
        """`folder` is the model's, which has its labels and its samples' files."""
        engine = Engine(service, general_first=True)
        self.name, self.number, self.model = name, number, model
        self.config, self.interface = config, Interface(model.inputs, model.outputs, config)
        unused = config.max_batch_size and not self.interface.max_batch_size and not config.batching
        self._skipped = (*config.skipped, "max_batch_size") if unused else config.skipped
        self.statistics = Statistics(has_batch_axis=self.interface.max_batch_size > 0)
        stored = folder == settings.models / name
        self.labels = {
            each.name: Labels(folder, each.label_file, stored, settings) for each in config.outputs if each.label_file
        }
        self._warmup, self._devices = Warmup(config, self.interface.inputs, folder, settings), service.devices
        self.not_batched = batcher.obstacle(model) if config.batching else None
        self.batching = None if self.not_batched else config.batching
        self._engine, self._for_samples = engine, Engine(service)
        self._batcher = Batcher(engine, model, self.batching, settings) if self.batching else None
        self._lock = threading.Lock()
        self._users = 0
        self._retired = False
        self._failed_warm_ups = 0

    @property
    def skipped_settings(self) -> tuple[str, ...]:
        """The settings that have no effect, with the reason where they could have had one."""
        labels = (f"output.label_filename ({each.problem})" for each in self.labels.values() if each.problem)
        return (*self._skipped, *labels, *self._warmup.failures)

    def classifies_rows(self, output: str) -> bool:
        """Whether an output's first axis is the batch. Where the configuration is silent, the ONNX file decides."""
        if self.interface.max_batch_size or any(each.name == output and each.dims for each in self.config.outputs):
            return self.interface.max_batch_size > 0
        shape = next((port.shape for port in self.interface.outputs if port.name == output), None) or ()
        return len(shape) > 1 and not isinstance(shape[0], int)

    def infer(self, call: Call) -> Answer:
        self.interface.check_options(call.options)
        call = self._configured(call)
        inputs, outputs = self.interface.to_model(call.inputs, call.outputs)
        with self._in_use():
            if self._batcher:
                self.model.check({name: spec_of(array) for name, array in inputs.items()}, outputs)
                answer = self._batcher.infer(Call(inputs, outputs, call.options))
            else:
                answer = Answer(self._engine.infer(self.model, inputs, outputs, call.options), Execution(call.rows))
        outcome = replace(answer.outcome, outputs=self.interface.from_model(answer.outcome.outputs))
        return replace(answer, outcome=outcome)

    def _configured(self, call: Call) -> Call:
        """With the configuration's precision, unless it has its own."""
        if "precision" in call.options.model_fields_set or self.config.precision == call.options.precision:
            return call
        return replace(call, options=call.options.model_copy(update={"precision": self.config.precision}))

    def warm(self) -> None:
        if self._retired or self._failed_warm_ups >= _MOST_FAILED_WARM_UPS:
            return
        self._failed_warm_ups += 1
        with self._in_use():
            self._engine.warm(self.model, self.config.precision)
            self._warmup.run(self._run_sample, [device.info.id for device in self._devices.defaults])
        self._failed_warm_ups = 0

    def _run_sample(self, call: Call) -> Outcome:
        inputs, outputs = self.interface.to_model(call.inputs, call.outputs)
        return self._for_samples.infer(self.model, inputs, outputs, self._configured(call).options)

    def retire(self) -> None:
        """Takes the version out of service. Requests that have it finish, and the last frees its memory."""
        with self._in_use():
            self._retired = True

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                last = self._retired and not self._users
            if last:
                self._engine.release(self.model)


Version = Idle | Loaded


def default_among(versions: Iterable[Version]) -> Version:
    """The default version: the highest that is meant to serve, even if it has failed to load."""
    return max(versions, key=lambda each: (each.may_be_default, each.number))


@dataclass(frozen=True)
class LoadAttempt:
    """The files and the configuration from which a version was last loaded, or failed to load."""

    stamp: Stamp
    config: Config | None
    # Why that failed, unless the cause may pass. The version may go on serving what it had before.
    failure: str = field(default="", compare=False)


@dataclass(frozen=True)
class ModelState:
    """A model's versions, and what the folder was like when they were last read from it."""

    versions: Mapping[int, Version] = field(default_factory=dict)
    attempts: Mapping[int, LoadAttempt] = field(default_factory=dict)
    # The one in force, which a load request may have brought. None if the folder's was refused.
    config: Config | None = None
    # Why the folder's is not in force, where an earlier one still is.
    config_failure: str = ""
    # None until the first reading, at start-up.
    config_stamp: Stamp | None = None
    history: tuple[int, ...] = ()
    # False where the files came with a load request, so that the folder does not matter.
    stored: bool = True

    @property
    def serves(self) -> bool:
        return any(isinstance(each, Loaded) for each in self.versions.values())


_NOTHING = ModelState()


def waiting(name: str, number: int, reason: str = "loading") -> Idle:
    return Idle(name, number, reason, "LOADING")


class Registry:
    """The state of each model on this server. Reading needs no lock; publishing needs the model's.

    With `auto_load`, a version that is copied into the folder by hand does not wait for a load request.
    """

    def __init__(self, folder: Repository, auto_load: bool) -> None:
        self._repository, self._auto_load = folder, auto_load
        self._states: dict[str, ModelState] = {}
        for name in folder.names():
            with contextlib.suppress(OSError):
                if numbers := folder.versions(name):
                    self._states[name] = ModelState({number: waiting(name, number) for number in numbers})
        self._lock = threading.Lock()
        self._model_locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()

    def names(self) -> list[str]:
        return list(self._states)

    def state(self, name: str) -> ModelState:
        return self._states.get(name, _NOTHING)

    def admitted(self, name: str, state: ModelState, numbers: Iterable[int], reconfigured: bool) -> set[int]:
        """The versions that may be loaded. One copied in by hand waits for a load, as it may be incomplete."""
        if self._auto_load or (reconfigured and state.config_stamp is not None):
            return set(numbers)
        new = {number for number in numbers if not (number in state.versions and state.versions[number].may_be_default)}
        return set(numbers) - (new.difference(self._repository.history(name)) if new else new)

    def listed(self, name: str) -> dict[int, Version]:
        """The folder's versions, in order, with the new ones as LOADING. Their files are not compared."""
        state = self.state(name)
        numbers, reconfigured = sorted(state.versions), False
        admitted = {number for number, each in state.versions.items() if each.may_be_default}
        # A folder that is out of reach for a moment has not been emptied.
        with contextlib.suppress(OSError):
            if state.stored and (numbers := self._repository.versions(name)):
                reconfigured = self._repository.config_stamp(name) != state.config_stamp
                admitted = self.admitted(name, state, numbers, reconfigured)
        policy = (state.config or Config()).policy
        selected, versions = policy.select(admitted), dict[int, Version]()
        for number in numbers:
            own = state.versions.get(number)
            if number not in admitted:
                versions[number] = own or Idle(name, number, "not loaded", may_be_default=False)
            elif number not in selected and not reconfigured:
                reason = f"its version_policy serves {policy}"
                versions[number] = Idle(name, number, reason, may_be_default=False)
            else:
                versions[number] = own if own and own.may_be_default and not reconfigured else waiting(name, number)
        return versions

    def compared(self, version: Version) -> Version:
        """A version from `listed`, or a LOADING one in its place if its files have changed."""
        name, number, state = version.name, version.number, self.state(version.name)
        if not state.stored or not version.may_be_default or version.state == "LOADING":
            return version
        if state.versions.get(number) is not version:
            return waiting(name, number)
        try:
            stamp = repository.stamp(self._repository.root / name / str(number), state.config or Config())
        except OSError:
            return version
        return version if LoadAttempt(stamp, state.config) == state.attempts.get(number) else waiting(name, number)

    def current(self, name: str) -> dict[int, Version]:
        return {number: self.compared(each) for number, each in self.listed(name).items()}

    def is_behind(self, name: str) -> bool:
        current, state = self.current(name), self.state(name).versions
        loaded = (number for number, each in state.items() if isinstance(each, Loaded))
        return (
            any(each.state == "LOADING" for each in current.values())
            or not state.keys() <= current.keys()
            or any(current[number] is not state[number] for number in loaded)
        )

    def lock(self, name: str) -> threading.Lock:
        with self._lock:
            return self._model_locks.setdefault(plain_name(name), threading.Lock())

    def publish(self, name: str, state: ModelState) -> None:
        """Replaces a model's state, and retires the versions that it no longer has."""
        with self._lock:
            before = self.state(name)
            self._states = {key: each for key, each in {**self._states, name: state}.items() if each.versions}
        for number, old in before.versions.items():
            if isinstance(old, Loaded) and state.versions.get(number) is not old:
                old.retire()

    def choose(self, name: str, versions: Mapping[int, Version], version: str | None) -> Version:
        if not versions:
            others = [each for each in self._states if each != name]
            advice = suggestion(name, others) if others else "PUT an ONNX file to /v1/models/NAME to add one"
            raise Refusal.of("not_found", f"there is no model named {name!r}; {advice}", ("name",))
        if version is None:
            return default_among(versions.values())
        by_text = {str(number): versions[number] for number in sorted(versions)}
        if version not in by_text:
            message = f"the model {name!r} has no version {version!r}; it has {', '.join(by_text)}"
            raise Refusal.of("not_found", message, ("version",))
        return by_text[version]
