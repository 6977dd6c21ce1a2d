"""A plan that a worker keeps from job to job, with the constants that it needs on the device."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from schemas.plan import Buffer, Launch, Plan, buffer_names

# Constants are uploaded in batches, so that a model is never whole in shared memory, nor twice on the device.
BATCH_BYTES = 2**24


@dataclass(frozen=True)
class DeviceConstant:
    """A constant that is uploaded, or computed by launches from other constants. Its key is its buffer's name."""

    buffer: Buffer
    launches: tuple[Launch, ...] = ()


@dataclass(frozen=True, eq=False)
class CachedPlan:
    """A plan and its constants, which workers cache for as long as this object exists."""

    plan: Plan
    constants: Mapping[str, DeviceConstant]
    # A model's plan may have hundreds of launches, and constants that take long to make again.
    of_model: bool = True
    # Its kernels keep every check, so that their builds serve any shape, with no proof.
    is_general: bool = False
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @cached_property
    def residents(self) -> frozenset[str]:
        return frozenset(each.resident for each in self.plan.buffers if each.resident is not None and not each.carried)

    def setups(self, held: frozenset[str]) -> Iterator[tuple[Plan, tuple[str, ...]]]:
        """The plans that make the constants that are not `held` yet, each with those that it leaves on the device."""
        made_in: dict[str, int] = {}
        kept = defaultdict[int, set[str]](set)
        batch = nbytes = 0
        for resident in filter(self.residents.__contains__, self.constants):
            if nbytes >= BATCH_BYTES:
                batch, nbytes = batch + 1, 0
            pending = [resident]
            while pending:
                if (key := pending.pop()) in held:
                    continue
                if key not in made_in:
                    made_in[key], nbytes = batch, nbytes + self.constants[key].buffer.nbytes
                    pending += buffer_names(self.constants[key].launches)
                if key in self.residents or made_in[key] != batch:
                    kept[made_in[key]].add(key)
        for _, wanted in sorted(kept.items()):
            yield self.making(wanted, held), tuple(sorted(wanted))
            held |= wanted

    def making(self, wanted: Iterable[str], held: frozenset[str] = frozenset()) -> Plan:
        buffers: dict[str, Buffer] = {}
        launches: dict[str, tuple[Launch, ...]] = {}
        needed = set(wanted)
        # A constant comes after those that it needs.
        for key, constant in reversed(list(self.constants.items())):
            if key in needed and key not in held:
                needed.update(buffer_names(constant.launches))
        for key, constant in self.constants.items():
            if key in needed and key in held:
                buffers[key] = constant.buffer.but(role="input", memory=None, values=None, resident=key)
            elif key in needed:
                buffers[key] = constant.buffer
                if constant.launches:
                    launches[key.rpartition(".")[0]] = constant.launches
        return Plan(buffers=tuple(buffers.values()), launches=tuple(chain.from_iterable(launches.values())))
