"""Runs a search: each point that `app/search` chooses is an ordinary kernel's request, run or proved."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator

from app import budget, request_context
from app.search.constants import constants_of
from app.search.engine import OnProgress, Search
from app.search.space import Point, Space
from app.search.template import Body, Template
from app.search.trials import Budget
from app.service.kernels import KernelWorkload
from app.service.workload import Outcome
from app.settings import Limits
from app.workers.device import Device
from app.workers.messages import Prove, Proved
from schemas.base import parse
from schemas.diagnostics import Diagnostics
from schemas.errors import Refusal, enforce_limit
from schemas.kernel import KernelRequest
from schemas.reply import DeviceLabel, LaunchSizes
from schemas.search import SearchProgress, SearchReply, SearchRequest

# The points whose expressions are evaluated before any launch.
_FORESEEN = 1000
# A failure's request is held as objects, as JSON, and on its way out.
_COPIES = 4
# For each value of a point that is kept, and for listing the points that meet `where`.
_VALUE_BYTES, _LISTING_BYTES = 128, 2**25


def search(
    request: SearchRequest,
    limits: Limits,
    pick: Callable[[str | None], Device],
    run: Callable[[KernelWorkload], Outcome],
    on_progress: OnProgress | None,
) -> SearchReply:
    timeout_s = request.search_timeout_s or limits.max_timeout_s
    enforce_limit("max_timeout_s", limits.max_timeout_s, timeout_s, "search_timeout_s", ("search_timeout_s",))
    points_bytes = _VALUE_BYTES * len(request.vary) * (request.max_launches + request.max_proofs)
    budget.hold(points_bytes + _LISTING_BYTES * bool(request.where), "the search's points")
    space = Space(request)
    template = Template(request.launch, space)
    first = _foresee(request, limits, space, template)
    device, held = pick(request.device), 0

    def hold_failures(count: int) -> None:
        nonlocal held
        if count > held:
            budget.hold((count - held) * _COPIES * template.json_bytes, "the failures' requests")
            held = count

    def announce(progress: SearchProgress) -> None:
        request_context.current().require_caller()
        hold_failures(progress.found)
        if on_progress:
            on_progress(progress)

    constants = constants_of(first, space, template.expressions)
    runner = _Runner(request, template, limits, device, run)
    allowed = Budget(request.max_launches, request.max_proofs, timeout_s)
    engine = Search(space, template, constants, runner, allowed, announce)
    engine.run()
    reply = engine.reply(first.checks, DeviceLabel(name=device.info.name, type=device.info.type))
    hold_failures(len(found := [*reply.failures, *reply.warnings, *reply.ignored]))
    kinds = tuple(each.finding.kind for each in found)
    request_context.current().run = request_context.Run(device.info.id, reply.status, runner.kernel_ms, kinds)
    return reply


def first_body(request: SearchRequest) -> Body:
    """The request of one point, the smallest where that can be found."""
    space = Space(request)
    return Template(request.launch, space).at(_ends(space)[0])


def _ends(space: Space) -> list[Point]:
    ends = [point for point in (next(space.ascending(), None), space.near(space.highest, direction=-1)) if point]
    if not ends:
        message = "where: so few points meet it that none was found; give a range a step, or derive a name in let"
        raise Refusal.of("invalid_request", message, ("where",))
    return ends


def _foresee(request: SearchRequest, limits: Limits, space: Space, template: Template) -> KernelRequest:
    """Refuses at once what needs no device to be seen as wrong. Gives the request of one point."""
    for point in itertools.islice(space.ascending(), _FORESEEN // (1 + len(template.expressions) // 100)):
        template.at(point)
    parsed = []
    for point in _ends(space):
        with _workload(request, template, limits, point) as workload:
            parsed.append(workload.options)
    return parsed[0]


@contextlib.contextmanager
def _workload(request: SearchRequest, template: Template, limits: Limits, point: Point) -> Iterator[KernelWorkload]:
    """One point's. A Refusal in the block is made to name the point, and the memory that it holds is given back."""
    body = template.at(point)
    try:
        with budget.borrow(0, "a launch"):
            # Each request counts the bytes that it takes from the files anew.
            yield KernelWorkload(parse(KernelRequest, body, copy.copy(request.files)), limits)
    except Refusal as refusal:
        raise template.blame(refusal, point) from None


class _Runner:
    """Launches and proves points, all on one device."""

    def __init__(
        self,
        request: SearchRequest,
        template: Template,
        limits: Limits,
        device: Device,
        run: Callable[[KernelWorkload], Outcome],
    ) -> None:
        self._request, self._template, self._limits, self._device, self._run = request, template, limits, device, run
        self._patience_s = request_context.current().patience_s
        # The sizes of the first launch of each build, if proofs may stand for its later ones.
        self._launched: dict[object, LaunchSizes] = {}
        self.kernel_ms = 0.0

    def launch(self, point: Point) -> Diagnostics:
        with self._as_a_request(point) as workload:
            request = workload.options
            workload.options = request.model_copy(update={"returns": "summary", "device": str(self._device.info.id)})
            outcome = self._run(workload)
        self.kernel_ms += outcome.kernel_ms
        # No proof speaks of races, unset memory or results, so only `bounds` with no `expect` can be settled.
        is_provable = request.checks == "bounds" and not any(each.expect for each in request.args)
        if is_provable and outcome.launch and not outcome.diagnostics.not_checked:
            self._launched.setdefault(_build_of(request), outcome.launch)
        return outcome.diagnostics

    def settles(self, point: Point) -> bool:
        """Only the driver can say that it builds a kernel and takes its groups, so a like point must have run."""
        if not self._launched:
            return False
        with self._as_a_request(point) as workload:
            request, traits = workload.options, self._device.traits
            if (sizes := self._launched.get(_build_of(request))) is None:
                return False
            # The size that ran may be one that the kernel, or its sub-groups, require.
            rests = (whole % part for whole, part in zip(request.global_size, sizes.local_size, strict=False))
            if request.local_size is None and (sizes.sub_group_size or any(rests)):
                return False
            question = Prove(plan=workload.plan(traits).plan, device=traits, only_settles=True)
            return self._device.analyse(question, Proved).is_settled

    def _as_a_request(self, point: Point) -> contextlib.AbstractContextManager[KernelWorkload]:
        """Each point has as long to wait and to build as a request of its own would."""
        context = request_context.current()
        context.build_s = 0.0
        if self._patience_s is not None:
            context.patience_s = self._patience_s + (context.waited_s or 0)
        return _workload(self._request, self._template, self._limits, point)


def _build_of(request: KernelRequest) -> object:
    """All of a point that its build, or the driver's consent to its groups, depends on."""
    local_size = tuple(request.local_size or ())
    is_uniform = not any(part and whole % part for whole, part in zip(request.global_size, local_size, strict=False))
    return tuple(request.options), local_size, request.sub_group_size, is_uniform
