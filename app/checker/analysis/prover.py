"""Proofs for the launches of one checked kernel, and the kernel without the checks that they make needless."""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Literal

from app.checker.abi.sites import SiteTable
from app.checker.analysis import aliasing, hoisting, uniformity
from app.checker.analysis.call_paths import CallPaths
from app.checker.analysis.facts import Facts
from app.checker.analysis.ranges.analysis import Proof, analyse
from app.checker.analysis.ranges.bounds import UnprovedReason
from app.checker.analysis.ranges.context import Wanted
from app.checker.analysis.ranges.launch import LaunchFacts
from app.checker.analysis.ranges.prepass import Prepass
from app.checker.ast import Kind, Node, Space
from app.checker.builtins import Mode
from app.checker.compile import PreparedKernel, without_predication
from app.checker.instrument import program as rewrite
from app.checker.instrument.scope import ElidedChecks
from app.checker.quirks import Quirk
from schemas.proofs import SiteCounts, SiteVerdict

_LAUNCHES_KEPT = 512
# Beyond this, a driver may work out the ids in 32 bits.
_LARGEST_RANGE = 2**31
_BESIDES_BOUNDS = UnprovedReason(
    "it is in bounds, but may break what a declaration promises: an alignment, a type or restrict"
)
_DOUBTFUL = UnprovedReason("some work-items of a group may reach it without the others, or with other arguments")


class Prover:
    """What a launch proves is a set of nodes: accesses, operations, and two that stand for more.

    `uniform` says that all the doubtful barriers are. `_apart` says that the parameters that share a buffer use
    different parts of it, so that `restrict` holds as if each had its own.
    """

    def __init__(self, checked: PreparedKernel) -> None:
        self._checked = checked
        table = checked.instrumented.table if checked.instrumented else SiteTable(CallPaths(checked.unit))
        self._sites = table.accesses
        self._checks = [*(access for access in table.accesses if access not in table.unprovable), *table.operations]
        self.uniform, self._apart = (Node(Kind.EMPTY, checked.unit.kernel.returns, -1, -1) for _ in range(2))
        self._restricted = list(table.unprovable & table.accesses.keys()) if checked.options.shared else []
        self._restricted.sort(key=table.accesses.__getitem__)
        owners = checked.instrumented.facts.owners if checked.instrumented else {}
        # For each buffer whose ownership may be proved: the node that stands for that, and all its accesses.
        self._owners = {
            names: (node, {access for name in names for access in table.accesses_of.get(name, ())})
            for names, node in owners.items()
        }
        # All the checks that a proof may remove.
        self.provable = [*self._checks, *self._restricted, self.uniform, self._apart, *owners.values()]
        self._sets: dict[frozenset[Node], frozenset[Node]] = {}
        self.proved = lru_cache(_LAUNCHES_KEPT)(self._proved)
        self.leaves_no_check = lru_cache(_LAUNCHES_KEPT)(self._leaves_no_check)

    @cached_property
    def _obstacle(self) -> str | None:
        checked = self._checked
        if checked.instrumented is None or set(checked.not_checked) - set(checked.divergence_notes):
            return "part of the kernel cannot be checked, so nothing in it is proved"
        if any(token.text == "__PRETTY_FUNCTION__" for token in self._checked.unit.tokens):
            return "the size of __PRETTY_FUNCTION__ changes as the kernel is rewritten"
        return None

    @property
    def _keeps_checks(self) -> bool:
        """Whether only predication may be proved away."""
        return self._checked.options.is_exact

    @cached_property
    def unpredicated(self) -> PreparedKernel:
        """With every check, for launches that prove `uniform`."""
        return without_predication(self._checked) if self._checked.doubtful else self._checked

    def _with_own_buffers(self, facts: Facts) -> Facts:
        restrict = aliasing.Restrict(self._checked.unit, facts.pointers, frozenset(), self._checked.options.read_only)
        return replace(facts, restrict=restrict)

    @cached_property
    def _only_restricted(self) -> frozenset[Node]:
        """The accesses that keep a check only because their buffer is shared."""
        checked = self.unpredicated
        assert checked.instrumented is not None
        facts = self._with_own_buffers(checked.instrumented.facts)
        alone = rewrite.instrument(checked.unit, checked.dialect, facts, checked.options, frozenset(), ElidedChecks())
        return frozenset(self._restricted) - alone.table.unprovable

    def _is_apart(self, proof: Proof) -> bool:
        """Only if every access is known."""
        if not self._restricted or self._keeps_checks or self._checked.unit.has_copies:
            return False
        return proof.safe.issuperset(self._sites) and all(map(proof.keeps_apart, self._checked.options.shared))

    @cached_property
    def _prepass(self) -> Prepass:
        assert self._checked.instrumented is not None
        return Prepass(self._checked.unit, self._checked.instrumented.facts)

    @cached_property
    def _lifts(self) -> dict[Node, hoisting.HoistedChecks]:
        return {} if self._obstacle or self._keeps_checks else hoisting.find(self._checked.unit)

    @cached_property
    def _liftable(self) -> frozenset[Node]:
        return frozenset(access for lift in self._lifts.values() for access in lift.accesses).intersection(self._checks)

    def _proof(self, launch: LaunchFacts, explains: bool) -> Proof:
        if self._obstacle:
            return Proof.of_nothing(self._obstacle)
        if max(launch.global_size) + max(launch.global_offset or [0]) > _LARGEST_RANGE:
            return Proof.of_nothing("the range is too large for its ids to be relied on")
        try:
            return analyse(
                self._prepass, launch, Wanted(explains, bool(self._checked.doubtful), bool(self._restricted))
            )
        except RecursionError:
            return Proof.of_nothing("the kernel is nested too deeply to analyse")

    def _doubtful(self, proof: Proof, joins_sub_groups: bool) -> list[Node]:
        """The collective calls that are not proved uniform even for this launch."""
        checked = self._checked
        return uniformity.unproved(checked.unit, checked.options.read_only, proof.conditions, joins_sub_groups)

    def _proved(self, launch: LaunchFacts) -> frozenset[Node]:
        checked = self._checked
        if not checked.doubtful and (self._keeps_checks or not (self._checks or self._restricted)):
            return frozenset()
        proof = self._proof(launch, explains=False)
        proved = frozenset() if self._keeps_checks else proof.safe.intersection(self._checks)
        proved |= {node for node, accesses in map(self._owners.__getitem__, proof.owned) if accesses <= proof.safe}
        if self._is_apart(proof):
            proved |= self._only_restricted | {self._apart}
        if checked.doubtful and not self._doubtful(proof, Quirk.JOINS_SUB_GROUPS in checked.dialect.quirks):
            proved |= {self.uniform}
        elif checked.may_diverge:
            proved = frozenset()
        else:
            # Suspended work-items come to these too.
            proved = proved.difference(checked.doubtful)
        # Most launches prove the same, and can share one set.
        return self._sets.setdefault(proved, proved) if len(self._sets) < _LAUNCHES_KEPT else proved

    def _leaves_no_check(self, proved: frozenset[Node]) -> bool:
        """Whether a launch that proves these can find nothing as it runs."""
        if self._checked.unit.has_copies or not proved.issuperset((*self._sites, *self._checks)):
            return False
        kernel = self.specialised(proved)
        if kernel.instrumented is None or kernel.not_checked or kernel.doubtful:
            return False
        # Any further site is a check that no proof covers, such as that of a shuffle's lane.
        return len(kernel.instrumented.table.sites) == len(kernel.instrumented.table.accesses)

    def counts(self, proved: frozenset[Node]) -> SiteCounts:
        accesses = len(self._sites.keys() & proved)
        return SiteCounts(proved=accesses, checked=len(self._sites) - accesses, lifted=len(self._liftable - proved))

    def specialised(self, proved: frozenset[Node]) -> PreparedKernel:
        """Only for launches that prove at least these."""
        checked = self.unpredicated if self.uniform in proved else self._checked
        proved, is_total = proved - {self.uniform}, proved.issuperset((*self._sites, *self._checks))
        elided = ElidedChecks(proved, self._liftable - proved, self._lifts, is_total)
        if checked.instrumented is None or not (proved or elided.lifted):
            return checked
        facts, predicated = checked.instrumented.facts, checked.instrumented.predicated
        facts = self._with_own_buffers(facts) if self._apart in proved else facts
        instrumented = rewrite.instrument(checked.unit, checked.dialect, facts, checked.options, predicated, elided)
        return replace(checked, instrumented=instrumented)

    def verdicts(self, launch: LaunchFacts) -> list[SiteVerdict]:
        """Of each access, and each barrier that is not proved uniform, in the order of the source."""
        # Explaining takes steps of its own, which must not change what a run would prove.
        checked, proved = self._checked, self.proved(launch)
        is_doubted = bool(checked.doubtful) and self.uniform not in proved
        proof = (
            self._proof(launch, explains=True) if is_doubted or self._sites.keys() - proved else Proof.of_nothing("")
        )
        joins_sub_groups = checked.may_diverge and Quirk.JOINS_SUB_GROUPS in checked.dialect.quirks
        doubtful = self._doubtful(proof, joins_sub_groups) if is_doubted else []
        if is_doubted and checked.may_diverge:
            # Explaining may have proved what a run would not.
            doubtful = doubtful or list(checked.doubtful)
            call, at = doubtful[0].word, checked.unit.at(doubtful[0])
            cause = f"the {call} on line {at.line} of {at.file} may diverge, and cannot be checked as it runs"
            proof = Proof.of_nothing(f"{cause}, so nothing is proved")
        found = [(call, self._verdict(call, "barrier", "local", _DOUBTFUL)) for call in doubtful]
        for node, number in self._sites.items():
            assert checked.instrumented is not None
            site = checked.instrumented.table.sites[number]
            otherwise = _BESIDES_BOUNDS if node in proof.safe and node not in checked.doubtful else proof.otherwise
            reason = None if node in proved else proof.reasons.get(node, otherwise)
            found.append((node, self._verdict(node, site.mode, site.space, reason)))
        return [verdict for _, verdict in sorted(found, key=lambda item: item[0].first)]

    def _verdict(
        self, node: Node, access: Mode | Literal["barrier"], space: Space, reason: UnprovedReason | None
    ) -> SiteVerdict:
        at = self._checked.unit.at(node)
        return SiteVerdict(
            verdict="proved" if reason is None else "lifted" if node in self._liftable else "checked",
            kernel=self._checked.name,
            access=access,
            address_space=space,
            file=at.file,
            line=at.line,
            column=at.column,
            source_line=self._checked.source_line(at),
            **(vars(reason) if reason else {}),
        )
