"""What the launch asks of the trainer, against the model and the data that it is given.

Each of these concerns few launches, so what decides it is imported only for those.
"""

from __future__ import annotations

from preflight.messages import sentences, tr
from preflight.messages.phrases import listed
from preflight.probes import remedies
from preflight.probes.engine.situation import Situation
from preflight.probes.probe import Subject, Verdicts, ok, probe, problem, skip


@probe("launch.model-registry", Subject.STACK, after=("launch.model-files",), reads=("import", "job files"))
def swift_can_tell_the_model(s: Situation) -> Verdicts:
    """ms-swift can tell the model's type and its template, or the launch gives them.

    It knows a model by the last part of its path. For a folder with another name, such as a merged or renamed model,
    it goes by the architecture in config.json, and stops where that fits several types or templates. The installed
    release's own registry is asked during the real import.
    """
    parser, name, model, settings = s.stack.imports.parser, s.job.model, s.snapshot.model, s.job.settings.trainer
    # An adapter's or a checkpoint's args.json may state both.
    earlier = ("adapters", "resume_from_checkpoint", "load_args")
    is_asked = parser and parser.models.types and all(settings.is_on(each) is False for each in earlier)
    if not (parser and is_asked and name and model and model.class_name) or model.has_swift_arguments:
        yield skip(tr("The launch leaves nothing about its model for ms-swift to work out."))
        return
    stated = settings.text("model_type")
    types = (stated,) if stated else parser.models.types.get(model.class_name, ())
    is_open = not parser.models.names and types and (stated or settings.is_on("model_type", ["model"]) is False)
    templates = parser.models.templates.get(types[0]) if is_open and settings.is_on("template") is False else None
    if not is_open or (len(types) == 1 and templates is None):
        yield ok(tr("ms-swift needs no further setting to tell what {model} is.", model=name.name))
        return
    option, choices = ("model_type", types) if len(types) > 1 else ("template", templates or ())
    message = tr(
        "ms-swift knows no model by the name {model}, and cannot tell its {setting} from its config.json, so it stops.",
        model=name.name,
        setting=option,
    )
    hint = sentences(
        tr("Add {absent}.", absent=settings.spelling(option)),
        tr("Choose one of {choices}.", choices=listed(choices, "or")) if choices else None,
    )
    yield problem(name.certain, message, hint, name.place)


@probe("data.chat-template", Subject.STACK, after=("packages.import",), reads=("import", "datasets"))
def transformers_can_use_a_chat_template(s: Situation) -> Verdicts:
    """The installed transformers can put the dataset's conversations in a chat template.

    It needs a recent Jinja for that, and says so only when the first row is prepared. It is asked during the real
    import, so this holds for any release. TRL's commands fail on it when their data is conversational.
    """
    chats = [dataset for dataset in s.snapshot.datasets if dataset.uses_chat_template]
    error = s.stack.imports.chat_template_error
    if not chats:
        yield skip(tr("No dataset was read that transformers will put in a chat template."))
    elif error is None or not s.stack.imports.parser:
        yield skip(tr("The installed transformers was not asked whether it can use a chat template."))
    elif error:
        message = tr(
            "The rows of {name} need a chat template, and transformers can use none: {error}",
            name=chats[0].name,
            error=error,
        )
        is_proved = any(dataset.as_read or dataset.only_streamed for dataset in chats)
        yield problem(is_proved, message, remedies.pip(s, "--upgrade", "jinja2"), chats[0].place)
    else:
        yield ok(tr("transformers has the Jinja that it needs for a chat template."))


@probe("launch.rewards", Subject.STACK, after=("launch.python-syntax",), reads=("import", "datasets"))
def reward_functions_can_be_called(s: Situation) -> Verdicts:
    """Each reward function of ms-swift's and TRL's commands exists, and can be called with the dataset's columns.

    Your plugins and reward modules are parsed, never run. It fails for a name that neither the trainer nor those files
    supply, for a required parameter that is no column, and for a function without **kwargs that cannot take what the
    trainer passes. A decorator, or a plugin that registers in a way that its text does not show, leaves it open.
    """
    if not s.stack.rewards:
        yield skip(tr("The launch names no reward function that could be looked up in a file."))
        return
    from preflight.probes.inputs import rewards

    yield from rewards.verdicts(s)


@probe("launch.best-metric", Subject.STACK, reads=("datasets", "job files"))
def evaluation_gives_the_best_models_metric(s: Situation) -> Verdicts:
    """The evaluation produces the metric that metric_for_best_model names.

    transformers looks for it only after the first evaluation, which may be hours in. The metrics are known for plain
    pretraining and SFT under ms-swift, LLaMA-Factory and TRL. It fails where the job is sure to get as far as an
    evaluation, and otherwise warns.
    """
    if "metric_for_best_model" not in s.job.settings.trainer:
        yield skip(tr("The launch names no metric for the best model."))
        return
    from preflight.probes.inputs import best_metric

    yield best_metric.verdict(s)
