"""The text that a trainer makes of a conversation. Templates are read from the installed trainer's source, not run."""

from __future__ import annotations

import ast
import contextlib
import glob
import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from . import libraries
from .examples import Example, message
from .tokenizer import Tokenizer

if TYPE_CHECKING:
    Conversation = Sequence[dict[str, Any]]
    #: Texts, each with whether the loss is taken on it.
    Pieces = Iterator[tuple[str, bool]]

SHORT_CHAT = (message("user", "a"), message("assistant", "b"))
_CHATML = "<|im_start|>{}\n{{{{content}}}}<|im_end|>\n"
_CONTENT = "{{content}}"


class Template:
    """ChatML, which stands in for a template that we cannot read."""

    #: It is the one that the trainer will use.
    is_known = False
    #: The trainer needs the model's chat template, and the model has none.
    is_missing = False
    takes_media: bool | None = None
    #: The Jinja source, where it is the model's own.
    text: str | None = None
    #: Tokens that the trainer adds to the tokenizer.
    new_tokens: Sequence[str] = ()

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.eos = tokenizer.special.get("eos_token", "\n")
        self.prefix = self.default_system = self.answer_prefix = self.suffix = ""
        self.system = _CHATML.format("system")
        self.user = _CHATML.format("user") + "<|im_start|>assistant\n"
        self.answer = self.last_answer = f"{_CONTENT}<|im_end|>\n"
        self.keeps_earlier_reasoning = True

    def refuses(self, messages: Conversation, tools: Any) -> bool:
        return False

    def pieces(self, example: Example, messages: Conversation) -> Pieces:
        if not example.plain:
            yield from self._chat(example, messages)
            return
        yield self.tokenizer.added_by_default, False
        yield from ((str(each["content"]), each["role"] == "assistant") for each in messages)
        yield self.eos, True

    def _chat(self, example: Example, messages: Conversation) -> Pieces:
        turns = [each for each in messages if each.get("role") != "system"]
        system = str(messages[0].get("content")) if len(turns) < len(messages) else self.default_system
        system += json.dumps(example.tools, ensure_ascii=False, default=str) if example.tools else ""
        yield self.prefix + (self.system.replace(_CONTENT, system) if system else ""), False
        for number, turn in enumerate(turns, 1):
            content, is_last = str(turn.get("content")), number == len(turns)
            if turn.get("role") in ("user", "tool"):
                yield self.user.replace(_CONTENT, content), False
                continue
            if not is_last and not self.keeps_earlier_reasoning:
                content = content.rpartition("</think>")[2]
            if "</think>" not in content:
                content = self.answer_prefix + content
            yield (self.last_answer if is_last else self.answer).replace(_CONTENT, content), True

    def _joined(self, slots: Any) -> str:
        """A slot is text, or names a token: {"eos_token"}, {"token": "<a>"}, ["eos_token_id"] or [195]."""

        def text(slot: Any) -> str:
            if isinstance(slot, str):
                return re.sub(r"\{\{(QUERY|SYSTEM)\}\}", _CONTENT, re.sub(r"\{\{(idx|ROUND.)\}\}", "1", slot))
            if isinstance(slot, dict):
                return str(slot.get("token"))
            special = {**self.tokenizer.special, "eos_token": self.eos}
            return "".join(special.get(each.replace("_id", ""), "") if isinstance(each, str) else "\n" for each in slot)

        return "".join(map(text, slots or ()))


class LlamaFactoryTemplate(Template):
    """A call of `register_template` in llamafactory/data/template.py."""

    def __init__(self, tokenizer: Tokenizer, package: str, name: str, system: str | None) -> None:
        super().__init__(tokenizer)
        calls = (node.value for node in _parsed(f"{package}/data/template.py").body if isinstance(node, ast.Expr))
        registered = ({each.arg: each.value for each in call.keywords} for call in calls if isinstance(call, ast.Call))
        given = next(each for each in registered if "name" in each and ast.literal_eval(each["name"]) == name)

        def value(key: str, default: Any) -> Any:
            node = given.get(key)
            if isinstance(node, ast.Call):
                node = next((each.value for each in node.keywords if each.arg == "slots"), None)
            return ast.literal_eval(node) if node else default

        stop_words = value("stop_words", [])
        self.new_tokens = tokenizer.add(stop_words)
        self.eos = stop_words[0] if value("replace_eos", False) else self.eos
        self.prefix = self._joined(value("format_prefix", []))
        self.system = self._joined(value("format_system", [_CONTENT]))
        self.user = self._joined(value("format_user", [_CONTENT]))
        ends_once = value("efficient_eos", False)
        self.answer = self._joined(value("format_assistant", [_CONTENT] if ends_once else [_CONTENT, self.eos]))
        self.last_answer = self.answer + self.eos if ends_once else self.answer
        self.default_system = value("default_system", "") if system is None else system
        if "Reasoning" in getattr(given.get("template_class"), "id", ""):
            self.answer_prefix = "".join(value("thought_words", ("<think>\n", "\n</think>\n\n")))
        self.is_known, self.takes_media = True, "mm_plugin" in given


class SwiftTemplate(Template):
    """A call of `register_template` in swift/template/templates/, whose argument is an instance of a dataclass."""

    def __init__(self, tokenizer: Tokenizer, package: str, name: str, system: str | None) -> None:
        super().__init__(tokenizer)
        paths = glob.glob(f"{glob.escape(package)}/template/templates/*.py")
        paths = paths or glob.glob(f"{glob.escape(package)}/llm/template/*/*.py")
        self._sources = [_read(path) for path in sorted(paths, key=lambda path: not path.endswith("/utils.py"))]
        # Several files define a DEFAULT_SYSTEM. The template's own comes first, and then the shared one.
        self._sources.sort(key=lambda source: f"TemplateType.{name}," not in source)
        given = self._registered(name)
        start = self._joined(given.get("prefix"))
        with_system = self._joined(given.get("system_prefix")) or start
        self.prefix = tokenizer.added_by_default if given.get("auto_add_bos") else ""
        self.prefix += start.replace(_CONTENT, "")
        self.system = with_system.replace(start.replace(_CONTENT, ""), "", 1) or _CONTENT
        self.user = self._joined([slot for slot in given["prompt"] if "{{SYSTEM}}" not in slot])
        self.answer = _CONTENT + self._joined(given.get("chat_sep"))
        self.last_answer = _CONTENT + self._joined(given.get("suffix", [self.eos]))
        self.default_system = (given.get("default_system") or "") if system is None else system
        self.answer_prefix = given.get("non_thinking_prefix") or ""
        self.keeps_earlier_reasoning = not given.get("is_thinking")
        self.is_known = "template_cls" not in given

    def _statements(self, pattern: str) -> Iterator[ast.stmt]:
        for source in self._sources:
            if re.search(pattern, source, re.MULTILINE):
                yield from ast.parse(source).body

    def _registered(self, name: str) -> dict[str, Any]:
        for statement in self._statements(rf"TemplateType\.{re.escape(name)}\b"):
            call = getattr(statement, "value", None)
            meta = call.args[0] if isinstance(call, ast.Call) and call.args else None
            if isinstance(meta, ast.Call) and meta.args and getattr(meta.args[0], "attr", None) == name:
                given = {**dict(zip(("prefix", "prompt", "chat_sep", "suffix"), meta.args[1:]))}
                given.update((each.arg or "", each.value) for each in meta.keywords)
                fields = {**self._defaults(getattr(meta.func, "id", "")), **given}
                return {key: self._value(node) for key, node in fields.items()}
        raise LookupError(name)

    def _defaults(self, class_name: str) -> dict[str, ast.expr]:
        fields: dict[str, ast.expr] = {}
        for statement in self._statements(rf"^class {class_name}\("):
            if isinstance(statement, ast.ClassDef) and statement.name == class_name:
                for base in statement.bases:
                    fields.update(self._defaults(getattr(base, "id", "")))
                for each in statement.body:
                    if isinstance(each, ast.AnnAssign) and each.value:
                        fields[getattr(each.target, "id", "")] = each.value
        return fields

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Call) and node.keywords:  # field(default_factory=lambda: [...])
            node = getattr(node.keywords[0].value, "body", node)
        if isinstance(node, ast.Name):
            for statement in self._statements(rf"^{node.id} = "):
                if isinstance(statement, ast.Assign) and getattr(statement.targets[0], "id", None) == node.id:
                    return self._value(statement.value)
        with contextlib.suppress(ValueError):
            return ast.literal_eval(node)
        return None


class ChatTemplate(Template):
    """The model's own, in the sandbox that transformers gives it (transformers/utils/chat_template_utils.py)."""

    def __init__(self, tokenizer: Tokenizer, text: str, *, is_known: bool) -> None:
        super().__init__(tokenizer)
        jinja, self.text = libraries.jinja2(), text

        def raise_exception(text: str) -> None:
            raise jinja.TemplateError(text)

        def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
            return json.dumps(value, ensure_ascii=ensure_ascii, default=str, **options)

        sandbox = jinja.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[jinja.ext.loopcontrols]
        )
        sandbox.filters["tojson"] = to_json
        sandbox.globals.update(raise_exception=raise_exception, strftime_now=time.strftime)
        text = re.sub(r"(\{%-?\s*)endgeneration", r"\1endif", re.sub(r"(\{%-?\s*)generation", r"\1if true", text))
        self._template, self.is_known = sandbox.from_string(text), is_known
        self._render(SHORT_CHAT, None)

    def _render(self, messages: Conversation, tools: Any, *, with_prompt: bool = False) -> str:
        special = self.tokenizer.special
        return str(
            self._template.render(messages=messages, tools=tools or None, add_generation_prompt=with_prompt, **special)
        )

    def refuses(self, messages: Conversation, tools: Any) -> bool:
        try:
            self._render(messages, tools)
        except Exception:
            return True
        return False

    def _chat(self, example: Example, messages: Conversation) -> Pieces:
        try:
            length = example.prompt_length
            text = self._render(messages, example.tools, with_prompt=length == len(messages))
            prompt = self._render(messages[:length], example.tools, with_prompt=True) if length else ""
        except Exception:
            yield from super()._chat(example, messages)
            return
        if example.prompt_length is not None:
            yield from ((text[: len(prompt)], False), (text[len(prompt) :], True))
            return
        done = searched = 0
        for each in messages:
            content = str(each.get("content") or "").strip()
            start = text.find(content, searched)
            searched = start + len(content) if start >= 0 else searched
            if start >= 0 and each.get("role") == "assistant":
                closing = re.match(r"\s*<[^<>]+>\n?", text[searched : searched + 64])
                searched += closing.end() if closing else 0
                yield from ((text[done:start], False), (text[start:searched], True))
                done = searched
        yield text[done:], False


def of_job(wanted: dict[str, Any], tokenizer: Tokenizer) -> Template:
    trainer, name = wanted["trainer"], wanted["name"]
    by_trainer = {"llamafactory": LlamaFactoryTemplate, "ms-swift": SwiftTemplate}.get(trainer)
    with contextlib.suppress(Exception):  # The source is of another form, or a plugin registers the template.
        if by_trainer and name:
            return by_trainer(tokenizer, wanted["package"], name, wanted["system"])
    with contextlib.suppress(Exception):
        text = _read(wanted["file"]) if wanted["file"] else tokenizer.chat_template
        if text and libraries.jinja2():
            return ChatTemplate(tokenizer, text, is_known=trainer == "trl")
    template = Template(tokenizer)
    is_whole = tokenizer.encode is not None and not tokenizer.has_own_code
    template.is_missing = trainer == "trl" and not name and is_whole and tokenizer.chat_template is None
    return template


def _read(path: str) -> str:
    with open(path, encoding="utf-8") as file:
        return file.read()


def _parsed(path: str) -> ast.Module:
    return ast.parse(_read(path))
