"""The rounds, in their order. A vote follows each, and the first vote that closes a gate ends the rendezvous."""

from __future__ import annotations

import time
from collections.abc import Mapping

from preflight.cluster import collectives, comparison, reachability
from preflight.cluster.coordinator import Coordinator
from preflight.cluster.messages import Broadcast, Problem, Round, RoundReply, bug_reason
from preflight.cluster.store import StoreError
from preflight.facts.cluster import Remark, Shared, Translation
from preflight.messages import ENGLISH, LANGUAGES, in_each, sentences, tr
from preflight.probes.cluster.shared import is_shared
from preflight.probes.cluster.verdict import OTHERS_FINDINGS
from preflight.probes.deep.wording import explained

_MOST_REMARKS = 16


def coordinate(coordinator: Coordinator) -> Shared:
    """Runs the rounds, and tells all participants the verdict."""
    try:
        verdict = _Rounds(coordinator).run()
    except StoreError:
        raise
    except Exception as error:
        coordinator.finish(Broadcast(bug=bug_reason(error)), linger=False)
        raise
    coordinator.finish(Broadcast(shared=verdict), linger=bool(verdict.closed_by))
    return verdict


class _Rounds:
    def __init__(self, coordinator: Coordinator) -> None:
        self.coordinator, self.shared = coordinator, Shared()
        #: What each member found in its latest vote.
        self.problems: dict[int, tuple[Problem, ...]] = {}
        #: How long the nodes were awaited; None while they still are.
        self.waited: float | None = None
        #: The coordinator's count of changes when the members were last compared.
        self.compared_at = -1

    @property
    def languages(self) -> tuple[str, ...]:
        """Those that some member's user reads, besides English."""
        read = {member.language for member in self.coordinator.members.values()}
        return tuple(language for language in LANGUAGES if language in read and language != ENGLISH)

    def run(self) -> Shared:
        coordinator = self.coordinator
        while self.waited is None:
            # Those present vote whenever nobody has joined for a while, so a bad node need not wait for a late one.
            coordinator.await_joins(self.compared_at)
            if self.hold_vote(still_joining=True):
                return self.shared
        if len(coordinator.members) < 2:
            return self.shared
        self.shared = self.shared._replace(reachability=reachability.test(coordinator))
        if self.hold_vote() or not any(member.deep for member in coordinator.members.values()):
            return self.shared
        self.record(coordinator.run_round(Broadcast(Round.DEEP, languages=self.languages)))
        if not self.hold_vote():
            all_reduce, all_to_all = collectives.test(coordinator, self.problems)
            self.shared = self.shared._replace(all_reduce=all_reduce, all_to_all=all_to_all)
            self.hold_vote()
        return self.shared

    def hold_vote(self, still_joining: bool = False) -> bool:
        """Holds a vote, in which each node judges the same facts under its own settings. True if any gate closes.

        A vote changes the facts when it brings new findings, or a node joins or is lost meanwhile. Then it is repeated.
        """
        voted_on = None
        while (facts := self.current_facts(still_joining)) != voted_on:
            voted_on = facts
            self.record(self.coordinator.run_round(Broadcast(Round.VOTE, facts, languages=self.languages)))
        closed_by = self.remarks(blocking=True)
        # That probe only repeats other nodes' findings, so any other is nearer to the cause.
        causes = tuple(remark for remark in closed_by if remark.id != OTHERS_FINDINGS)
        self.shared = facts._replace(closed_by=causes or closed_by)
        return bool(closed_by)

    def record(self, replies: Mapping[int, RoundReply]) -> None:
        for member_id, reply in replies.items():
            if reply.problems is not None:
                self.problems[member_id] = reply.problems
                continue
            unchecked = self.not_done(reply)
            self.problems[member_id] = tuple(dict.fromkeys([*self.problems.get(member_id, ()), unchecked]))

    def not_done(self, reply: RoundReply) -> Problem:
        messages = in_each(
            [ENGLISH, *self.languages],
            lambda: sentences(tr("Its part of --cluster was not done."), explained(reply.not_done)),
        )
        message, translations = messages.pop(ENGLISH), tuple(map(Translation._make, messages.items()))
        return Problem("host.unchecked", message, fails=False, blocks=False, translations=translations)

    def current_facts(self, still_joining: bool) -> Shared:
        coordinator = self.coordinator
        if still_joining:
            self.waited = (self.waited or time.monotonic() - coordinator.began) if coordinator.is_complete else None
        if self.compared_at != coordinator.changes:
            self.compared_at, self.shared = coordinator.changes, comparison.compared(self.shared, coordinator.members)
        absent = coordinator.absent()
        return self.shared._replace(
            absent=absent and absent._replace(seconds=self.waited),
            lost=comparison.lost(coordinator.lost, fatal=not coordinator.is_elastic),
            remarks=self.remarks(blocking=False),
            closed_by=(),
        )

    def remarks(self, blocking: bool) -> tuple[Remark, ...]:
        """Merges the members' own findings into one `Remark` for each id. Failures and rare ones come first.

        `blocking` takes the findings that close their node's gate, and otherwise the rest.
        """
        members = self.coordinator.members
        by_id: dict[str, dict[int, Problem]] = {}
        for member_id in members:
            for problem in self.problems.get(member_id, ()):
                if problem.blocks == blocking and (blocking or not is_shared(problem.id)):
                    by_id.setdefault(problem.id, {}).setdefault(member_id, problem)
        remarks = []
        for id, found in by_id.items():
            fails = any(problem.fails for problem in found.values())
            group = comparison.group([members[member_id].node for member_id in found], fatal=fails)
            first = next(iter(found.values()))
            remarks.append(Remark(id, group, first.message, first.translations))
        return tuple(sorted(remarks, key=lambda each: (not each.group.fatal, each.group.nodes))[:_MOST_REMARKS])
