"""Parallel sizes and batch sizes against the ranks and the model."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from preflight.messages import sentences, tr, trn
from preflight.messages.phrases import listed
from preflight.probes.engine.situation import Situation
from preflight.probes.launch import rules
from preflight.probes.launch.divisions import Count, Division, Factor, Relation
from preflight.probes.probe import Subject, Verdict, Verdicts, ok, probe, problem, skip

#: Hints look no further than this for a value that would do.
_SEARCHED = 4096
#: A hint asks for no more processes on one node than this.
_MOST_DEVICES_ON_A_NODE = 16


@probe(rules.PARALLEL_SIZES, Subject.TEXT, after=("launch.script",))
def parallel_sizes_divide(s: Situation) -> Verdicts:
    """The tensor, pipeline, context and expert parallel sizes divide the ranks, heads, layers and experts.

    Trainers check this only once every node has started and imported its stack. The model's dimensions come from the
    flags, else from its config.json. It fails where the arithmetic is certain, and warns where an unknown word, a fork
    or an unread version could change it. An elastic launch fails only if no allowed number of nodes would do.
    Megatron Core up to 0.8 lowers sizes that exceed the ranks, which fails too: that is not the job that was asked for.
    """
    return judge_divisions(s, rules.divisions(s, rules.PARALLEL_SIZES), about_batch=False)


@probe(rules.BATCH_SIZE, Subject.TEXT, after=("launch.script", rules.PARALLEL_SIZES))
def batch_divides(s: Situation) -> Verdicts:
    """The global batch can be dealt out to the ranks, and GRPO's batch holds whole groups of generations.

    Megatron, DeepSpeed, OpenRLHF, TRL, ms-swift and verl each assert this at start-up, so a launch that worked on 8
    devices stops on 7. It fails where every factor is known.
    """
    return judge_divisions(s, rules.divisions(s, rules.BATCH_SIZE), about_batch=True)


class _Term(NamedTuple):
    """A factor with its number."""

    factor: Factor
    value: int


class _Equation(NamedTuple):
    """A division with every number known."""

    division: Division
    whole: list[_Term]
    parts: list[_Term]

    def holds(self, changed: _Term | None = None, to: int = 0) -> bool:
        whole, parts = (
            prod(to if term is changed else term.value for term in side) for side in (self.whole, self.parts)
        )
        if self.division.relation is Relation.EQUAL:
            return whole == parts
        return whole % parts == 0 or (self.division.relation is Relation.EITHER and parts % whole == 0)

    @property
    def divides_the_ranks(self) -> bool:
        return [term.factor.of for term in self.whole] == [Count.RANKS]


def judge_divisions(s: Situation, divisions: Sequence[Division], *, about_batch: bool) -> list[Verdict]:
    verdicts, judged = [], 0
    broken: list[tuple[str, set[str]]] = []
    divisions = [division for division in divisions if all(division.whole) and all(division.parts)]
    for division in divisions:
        equations = [found for world in _world_sizes(s) if (found := _with_numbers(s, division, world))]
        judged += bool(equations)
        options = {factor.option for factor in division.parts if factor and factor.option and factor.value > 1}
        if equations and not any(equation.holds() for equation in equations):
            # One size that is too large breaks several rules, and is reported once.
            earlier = tuple(rule for rule, blamed in broken if blamed & options)
            broken.append((division.rule, options))
            verdicts.append(_verdict(s, equations[0], about_batch=about_batch)._replace(follows_from=earlier))
    if not judged:
        return [skip(tr("The numbers to divide are not known."))]
    passed = tr(
        "The sizes divide evenly wherever they are known, which is in {judged} of the trainer's {total} checks.",
        judged=judged,
        total=len(divisions),
    )
    return verdicts or [ok(passed)]


def _world_sizes(s: Situation) -> list[int | None]:
    """The numbers of ranks that the launch may have, the largest first. Only an elastic launch has several."""
    processes, ranks = s.job.processes, s.local_ranks
    if processes.world or not (ranks and processes.nodes):
        return [processes.world]
    fewest = processes.min_nodes or processes.nodes
    return [ranks * nodes for nodes in range(processes.nodes, fewest - 1, -1)[:_SEARCHED]]


def _with_numbers(s: Situation, division: Division, world: int | None) -> _Equation | None:
    parallel, shape = s.job.parallel, s.shape
    replica = prod(size or 0 for size in (parallel.tensor, parallel.pipeline, parallel.context))
    counts = {
        None: 0,
        Count.RANKS: world,
        Count.REPLICAS: world // replica if world and replica and world % replica == 0 else None,
        Count.LAYERS: shape.layers,
        Count.HEADS: shape.heads,
        Count.KV_HEADS: shape.kv_heads,
        Count.EXPERTS: shape.experts,
    }
    whole, parts = (
        [_Term(factor, factor.value + (counts[factor.of] or 0)) for factor in side if factor]
        for side in (division.whole, division.parts)
    )
    known = all(term.value > 0 and (counts[term.factor.of] or not term.factor.of) for term in (*whole, *parts))
    return _Equation(division, whole, parts) if parts and known else None


def _verdict(s: Situation, equation: _Equation, *, about_batch: bool) -> Verdict:
    division = equation.division
    found = _ranks_do_not_fit(s, equation) if equation.divides_the_ranks else _sizes_do_not_fit(equation)
    hint = sentences(
        _value_that_would_do(equation, about_batch=about_batch),
        _ranks_that_would_do(s, equation),
        division.otherwise,
    )
    place = next((term.factor.place for term in _adjustable(equation) if term.factor.place), s.job.place)
    verdict = problem(division.fatal, sentences(found, _outcome(equation)), hint, place)
    return rules.at_its_level(s, verdict._replace(rule=division.rule))


def _ranks_do_not_fit(s: Situation, equation: _Equation) -> str:
    world, per_node = equation.whole[0].value, s.local_ranks
    needed, sizes = prod(term.value for term in equation.parts), _written(equation.parts)
    if equation.division.relation is Relation.EQUAL:
        needs = trn("{sizes} needs exactly {count} rank.", "{sizes} needs exactly {count} ranks.", needed, sizes=sizes)
    else:
        needs = tr("{sizes} needs a multiple of {count} ranks.", sizes=sizes, count=needed)
        kinds = [term.factor.parallelism for term in _worth_showing(equation.parts)]
        if all(kinds):
            why = tr("Under {kinds}, that many work on each batch together.", kinds=listed(map(tr, kinds)))
            needs = sentences(needs, why)
    if not per_node or world % per_node:
        return sentences(needs, tr("This launch has {world}.", world=world))
    has = trn(
        "This launch has {world} ({count} node x {per_node}).",
        "This launch has {world} ({count} nodes x {per_node}).",
        world // per_node,
        world=world,
        per_node=per_node,
    )
    return sentences(needs, has)


def _sizes_do_not_fit(equation: _Equation) -> str:
    sides = {"whole": _with_product(equation.whole), "parts": _with_product(equation.parts)}
    of_the_model = equation.whole[0].factor.of not in (None, Count.RANKS)
    if equation.division.relation is Relation.EQUAL:
        return tr("The launch has {whole}, which is not equal to {parts}.", **sides)
    if equation.division.relation is Relation.EITHER:
        return tr("The model has {whole}, which is not a multiple or a divisor of {parts}.", **sides)
    if of_the_model:
        return tr("The model has {whole}, which is not a multiple of {parts}.", **sides)
    return tr("The launch has {whole}, which is not a multiple of {parts}.", **sides)


def _outcome(equation: _Equation) -> str:
    tool = equation.division.enforcer
    stops = tr("{tool} stops at start-up.", tool=tool)
    left, lowered = equation.whole[0].value, []
    for term in equation.parts:
        value = min(term.value, left) if term.factor.option in equation.division.lowered else term.value
        if left % value:
            return stops
        if value != term.value:
            lowered.append(f"{term.factor.option} {value}")
        left //= value
    if not lowered:
        return stops
    return tr(
        "{tool} silently lowers that to {sizes}, which a checkpoint converted for the sizes as written does not fit.",
        tool=tool,
        sizes=listed(lowered),
    )


def _named(term: _Term) -> str:
    factor, count = term
    if factor.option:
        return f"{factor.option} {count}"
    if factor.unit:
        return tr(factor.unit, count=count)
    names = {
        None: str(count),
        Count.RANKS: trn("{count} rank", "{count} ranks", count),
        Count.REPLICAS: trn("{count} data-parallel rank", "{count} data-parallel ranks", count),
        Count.LAYERS: trn("{count} layer", "{count} layers", count),
        Count.HEADS: trn("{count} attention head", "{count} attention heads", count),
        Count.KV_HEADS: trn("{count} key-value head", "{count} key-value heads", count),
        Count.EXPERTS: trn("{count} expert", "{count} experts", count),
    }
    return names[factor.of]


def _worth_showing(terms: list[_Term]) -> list[_Term]:
    """A size of 1 is left out, but not a batch of 1: without it the sentence would not be about a batch."""
    return [term for term in terms if term.value != 1 or term.factor.of or "batch" in term.factor.option] or terms[:1]


def _written(terms: list[_Term]) -> str:
    return " x ".join(map(_named, _worth_showing(terms)))


def _with_product(terms: list[_Term]) -> str:
    if len(_worth_showing(terms)) == 1:
        return _written(terms)
    return f"{_written(terms)} = {prod(term.value for term in terms)}"


def _adjustable(equation: _Equation) -> list[_Term]:
    """The settings among the terms, the one that is best changed first."""
    terms = (*_worth_showing(equation.parts), *equation.parts, *equation.whole)
    options = [term for term in terms if term.factor.option]
    return sorted(options, key=lambda term: term.factor.option != equation.division.adjust)


def _value_that_would_do(equation: _Equation, *, about_batch: bool) -> str:
    for term in _adjustable(equation):
        below = range(term.value - 1, max(term.value - _SEARCHED, 0), -1)
        above = range(term.value + 1, term.value + _SEARCHED)
        nearest = [next((value for value in side if equation.holds(term, value)), None) for side in (below, above)]
        # One generation is no group.
        values = [value for value in nearest if value and not (value == 1 and "generations" in term.factor.option)]
        # A larger parallel size would need more ranks.
        if about_batch and len(values) == 2:
            return tr("Set {option} to {low} or {high}.", option=term.factor.option, low=values[0], high=values[1])
        if values:
            return tr("Set {option} to {value}.", option=term.factor.option, value=values[0])
    return tr("Change one of these numbers.")


def _ranks_that_would_do(s: Situation, equation: _Equation) -> str | None:
    nodes, needed = s.job.processes.nodes, prod(term.value for term in equation.parts)
    if not equation.divides_the_ranks or not nodes:
        return None
    devices = s.device_count or s.snapshot.target_devices
    if devices and needed > devices * nodes:
        return tr("Or launch on {ranks} ranks, which takes more devices than the job has here.", ranks=needed)
    if needed % nodes or needed // nodes > _MOST_DEVICES_ON_A_NODE:
        return trn("Or launch on {count} rank.", "Or launch on {count} ranks.", needed)
    return trn("Or start {count} process on each node.", "Or start {count} processes on each node.", needed // nodes)
