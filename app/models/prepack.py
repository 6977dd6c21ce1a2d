"""Weight prepacking: moves what is the same in every request out of a plan, to be made once on the device.

That is the constants, and each launch that reads only constants: packing weights, folding a batch norm into them. A
constant's key says how it is made, so plans for different shapes share it.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import groupby

from schemas.cached_plan import DeviceConstant
from schemas.plan import Buffer, Launch, Plan, buffer_names

# The kernel whose result is never kept, since that would be a float copy of quantised weights.
IN_EACH_REQUEST = "unpack_weights"


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def _key_of_values(buffer: Buffer) -> str:
    values = b"" if buffer.values is None else buffer.values.array().tobytes()
    return _digest(buffer.dtype.encode(), str(buffer.size).encode(), values)


def split_constants(
    plan: Plan, inputs: Collection[str], weights: Mapping[str, str]
) -> tuple[Plan, dict[str, DeviceConstant]]:
    """Splits a plan into what each request runs, and its device constants by key.

    `weights` has a key for each buffer that is too large to be known by its values.
    """
    buffers = plan.named
    keys = {
        name: weights.get(name) or _key_of_values(buffer)
        for name, buffer in buffers.items()
        if buffer.role == "input" and name not in inputs
    }
    constants = {key: DeviceConstant(buffers[name].but(name=key)) for name, key in keys.items()}
    writers = Counter(each.buffer for launch in plan.launches for each in launch.written.values())
    fetched = {buffer.name for buffer in plan.crossing}
    launches: list[Launch] = []
    stages = []
    for stage in plan.stages:
        start = len(launches)
        # Neighbouring launches may each write a part of one buffer. They go or stay together.
        for made, together in groupby(plan.launches[stage.start : stage.stop], lambda launch: launch.written):
            group = list(together)
            alone = all(
                each.role == "output" and writers[each.buffer] == len(group) and each.buffer not in fetched
                for each in made.values()
            )
            read = (each.buffer for launch in group for each in launch.buffers.values() if each.read_only)
            if not (alone and all(name in keys for name in read)) or group[0].kernel == IN_EACH_REQUEST:
                launches += group
                continue
            nameless = keys | {each.buffer: "" for each in made.values()}
            stem = _digest(*(_renamed(launch, nameless).model_dump_json().encode() for launch in group))
            keys |= {each.buffer: f"{stem}.{name}" for name, each in made.items()}
            making = tuple(_renamed(launch, keys) for launch in group)
            for each in made.values():
                key = keys[each.buffer]
                constants[key] = DeviceConstant(buffers[each.buffer].but(name=key, memory=key), making)
        if len(launches) > start:
            own = {
                field: tuple(name for name in getattr(stage, field) if name not in keys)
                for field in ("makes", "finite")
            }
            stages.append(stage.model_copy(update={"start": start, "stop": len(launches), **own}))
    used = {*inputs, *buffer_names(launches)}
    used |= {name for stage in stages for name in stage.makes} | {name for name in fetched if name not in keys}
    kept = (
        buffer.but(role="input", memory=None, values=None, resident=keys[name]) if name in keys else buffer
        for name, buffer in buffers.items()
        if name in used
    )
    return Plan(buffers=tuple(kept), launches=tuple(launches), stages=tuple(stages)), constants


def _renamed(launch: Launch, names: Mapping[str, str]) -> Launch:
    arguments = {name: replace(each, buffer=names[each.buffer]) for name, each in launch.buffers.items()}
    return launch.model_copy(update={"arguments": launch.arguments | arguments})
