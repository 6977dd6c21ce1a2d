"""The memory plan: buffers that are never live in the same stage take turns in one allocation."""

from collections import defaultdict

from kernels.plan import Plan


def assign(plan: Plan) -> dict[str, str]:
    """For each allocation of a plan that shares none, the one that it moves into.

    A new buffer takes the smallest free allocation that holds it, or else enlarges the largest.
    """
    sizes, last, buffers = dict(plan.allocations), plan.last_stages(), plan.named
    ends: dict[str, int] = {}
    for name, number in last.items():
        ends[buffers[name].allocation] = max(number, ends.get(buffers[name].allocation, 0))
    moved: dict[str, str] = {}
    free: list[str] = []
    freed: dict[int, list[str]] = defaultdict(list)
    for number, stage in enumerate(plan.stages):
        born = [name for name in stage.makes if buffers[name].memory == name]
        for name in sorted(born, key=lambda name: -sizes[name]):
            roomy = [each for each in free if sizes[each] >= sizes[name]]
            home = min(roomy, key=sizes.__getitem__) if roomy else max(free, key=sizes.__getitem__, default=name)
            if home != name:
                free.remove(home)
            moved[name], sizes[home] = home, max(sizes[home], sizes[name])
            freed[ends[name]].append(home)
        free += freed.pop(number, [])
    return moved


def share(plan: Plan) -> Plan:
    moved = assign(plan)
    buffers = (each.but(memory=moved[each.memory]) if each.memory in moved else each for each in plan.buffers)
    return Plan(buffers=tuple(buffers), launches=plan.launches, stages=plan.stages)
