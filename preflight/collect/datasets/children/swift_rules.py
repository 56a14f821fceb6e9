"""What ms-swift makes of a row: swift/dataset/preprocessor/core.py, then swift/template/base.py.

It drops a row at either step. The first must leave each dataset a row, and the second all datasets together.
"""

from __future__ import annotations

import ast
import json
from collections import Counter
from typing import TYPE_CHECKING, Any

from .examples import Example, message
from .faults import DROPS, DROPS_ON_ENCODING, GOES_ON, STOPS, STOPS_AT_STEP, Fault, shown_name
from .rules import Rules, wrong_type

if TYPE_CHECKING:
    from .rules import Messages

_MEDIA = {"images": "images image", "audios": "audios audio", "videos": "videos video"}
_CHAT = {"messages": "messages conversation conversations", "system": "system system_prompt"}
_PAIR = {
    "system": "system system_prompt",
    "query": "query prompt input instruction question problem",
    "response": "response answer output targets target answer_key answers solution text completion content",
}
_OTHERS = "instruction input output history rejected_response rejected_messages tools label"
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "tool_call", "function_call", "function-call"), "assistant"),
    **dict.fromkeys(("tool", "tool_response", "function_response", "function-response"), "tool"),
    **dict.fromkeys(("observation", "observations"), "tool"),
    "system": "system",
}
_NEED_REJECTED = ("dpo", "orpo", "simpo", "cpo", "rm")
#: These stages generate the answers, and encode a row only as they train.
_GENERATE = ("grpo", "gkd", "ppo")


class SwiftRules(Rules):
    def prepare(self) -> None:
        #: From each name that the trainer uses to the column in the file.
        self._names = {column: column for column in self.columns}
        self._rename(self.source["columns"])
        for column in self.source["needed"]:
            if column not in self._names:
                raise Fault("missing-column", STOPS_AT_STEP, column, self.present())
        self._is_chat = any(name in self._names for name in _CHAT["messages"].split())
        self._is_alpaca = not self._is_chat and "instruction" in self._names and "input" in self._names
        aliases = {**_MEDIA, **(_CHAT if self._is_chat else _PAIR)}
        if self.source["maps_columns"]:
            self._rename({alias: name for name, each in aliases.items() for alias in each.split()})
        self._names = {name: self._names[name] for name in [*aliases, *_OTHERS.split()] if name in self._names}
        self.used = list(self._names.values())
        self._stage = self.source["stage"]
        self.reads_text = any(name in self._names for name in [*_MEDIA, "rejected_response"])
        if not self._is_alpaca and not self._names.keys() & {"messages", "query", "response", "history", "system"}:
            raise Fault("unknown-columns", STOPS, names=self.present())
        if self._stage in _NEED_REJECTED and not self._names.keys() & {"rejected_response", "rejected_messages"}:
            raise Fault("no-rejected", DROPS_ON_ENCODING, "rejected_response", self.present())

    def _rename(self, new_names: dict[str, str]) -> None:
        """In any case of letters. Where two columns would get one name, neither does."""
        spelled = {name.lower(): name for name in self._names}
        wanted = {spelled[old.lower()]: new for old, new in new_names.items() if old.lower() in spelled}
        counts = Counter(wanted.values())
        renamed = {new: self._names.pop(old) for old, new in wanted.items() if counts[new] == 1}
        self._names.update(renamed)

    def _shown(self, name: str) -> str:
        return shown_name(self._names.get(name, name))

    def convert(self, row: dict[str, Any]) -> Example | None:
        row = {name: row.get(column) for name, column in self._names.items()}
        messages = self._conversation(row.get("messages"), row.get("system")) if self._is_chat else self._pair(row)
        rejected = self._rejected(row, messages)
        if self._stage in _GENERATE:
            prompt = messages[:-1] if messages[-1]["role"] == "assistant" else messages
            return Example(prompt, tools=row.get("tools"))
        if self._stage == "other":
            return None
        self._check_turns(messages)
        self._check_media(row, messages)
        if self._stage == "seq_cls":
            self._check_label(row.get("label"))
            return Example(messages)
        if not any(each["role"] == "assistant" for each in messages):
            raise Fault("no-answer", GOES_ON, self._shown("messages" if self._is_chat else "response"), self.present())
        if messages[0]["role"] == "assistant" and self._stage != "pt":
            messages = [message("user", ""), *messages]
        return Example(messages, rejected, row.get("tools"), plain=self._stage == "pt")

    def _parsed(self, text: str, name: str) -> Any:
        self.reads_text = True
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(text)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
        raise wrong_type(self._shown(name), text, "array", DROPS)

    def _pair(self, row: dict[str, Any]) -> Messages:
        query, response = row.get("query"), row.get("response")
        if self._is_alpaca:
            parts = [part for part in (row.get("instruction"), row.get("input")) if part]
            query = "\n".join(map(str, parts)) if len(parts) == 2 else row.get("instruction") or row.get("input")
            response = response if row.get("output") is None else row["output"]
            if not isinstance(query, str):
                raise wrong_type(self._shown("instruction"), query, "string", DROPS)
        if isinstance(response, list):
            if not response:
                raise Fault("empty-row", DROPS, self._shown("response"))
            response = response[0]
        history = row.get("history") or []
        history = self._parsed(history, "history") if isinstance(history, str) else history
        if not isinstance(history, list) or not all(isinstance(turn, (list, tuple)) and turn[1:] for turn in history):
            raise Fault("history", DROPS, self._shown("history"))
        said = [("system", row.get("system"))]
        for turn in [*history, (query, response)]:
            said += zip(("user", "assistant"), turn)
        messages = [message(role, content) for role, content in said if content is not None]
        if not messages:
            raise Fault("empty-row", DROPS, self._shown("query" if "query" in self._names else "response"))
        return messages

    def _conversation(self, value: Any, system: object = None, name: str = "messages") -> Messages:
        column = self._shown(name)
        value = self._parsed(value, name) if isinstance(value, str) else value
        if not value or isinstance(value, str):
            raise Fault("empty-row", DROPS, column)
        if not isinstance(value, list):
            raise wrong_type(column, value, "array", DROPS)
        messages = [each for item in value for each in self._messages_of(item, column)]
        return messages if system is None or messages[0]["role"] == "system" else [message("system", system), *messages]

    def _messages_of(self, item: object, column: str) -> Messages:
        if not isinstance(item, dict):
            raise wrong_type(f"{column}[]", item, "object", DROPS)

        def first(*keys: str) -> Any:
            return next((item[key] for key in keys if item.get(key) is not None), None)

        role, content = first("from", "role"), first("value", "content", "tool_calls")
        query, response = first("human", "user"), first("bot", "gpt", "assistant")
        if role is None and content is None and query is not None and response is not None:
            return [message("user", query), message("assistant", response)]
        if role is None or content is None:
            key = "role" if role is None else "content"
            raise Fault("missing-key", DROPS, f"{column}[].{key}", [shown_name(each) for each in item][:12])
        if not isinstance(role, str) or role not in _ROLES:
            raise Fault("role", DROPS, column, ("system", "user", "assistant", "tool_call", "tool_response"))
        is_text = _ROLES[role] != "tool" and "call" not in role and not item.get("tool_calls")
        return [message(_ROLES[role], content if is_text or isinstance(content, str) else str(content))]

    def _rejected(self, row: dict[str, Any], messages: Messages) -> Messages:
        other = row.get("rejected_response")
        if "rejected_response" in row:
            if other is None:
                raise Fault("no-rejected", DROPS, self._shown("rejected_response"))
            if other == messages[-1]["content"]:
                raise Fault("same-answers", DROPS, self._shown("rejected_response"))
        if self._stage not in _NEED_REJECTED:
            return []
        if other is not None:
            if not isinstance(other, (str, list)) and self.source["needs_strings"]:
                raise wrong_type(self._shown("rejected_response"), other, "string", DROPS_ON_ENCODING)
            return [*messages[:-1], message("assistant", str(other))]
        if not row.get("rejected_messages"):
            raise Fault("no-rejected", DROPS_ON_ENCODING, self._shown("rejected_messages"))
        return self._conversation(row["rejected_messages"], name="rejected_messages")

    def _check_turns(self, messages: Messages) -> None:
        for number, each in enumerate(messages):
            if each["role"] == "system" and (number or len(messages) == 1):
                raise Fault("system-turn", DROPS_ON_ENCODING, self._shown("messages"))
            content = each["content"]
            if isinstance(content, list) and all(isinstance(part, dict) for part in content):
                each["content"] = "".join(str(part.get("text") or "") for part in content)
            elif isinstance(content, (int, float)) and self.source["needs_strings"] and each["role"] != "system":
                name = "query" if each["role"] == "user" else "response"
                column = f"{self._shown('messages')}[].content" if self._is_chat else self._shown(name)
                raise wrong_type(column, content, "string", DROPS_ON_ENCODING)

    def _check_label(self, label: object) -> None:
        classes, self.reads_text = self.source["classes"], True
        if classes and type(label) is int and not 0 <= label < classes and label != -100:
            raise Fault("label", STOPS_AT_STEP, self._shown("label"), [str(classes)])

    def _check_media(self, row: dict[str, Any], messages: Messages) -> None:
        for name in _MEDIA if self.source["multimodal"] else ["images"]:
            if name not in row:
                continue
            files = row[name] if isinstance(row[name], list) else [row[name]] if row[name] else []
            if any(self.media_is_missing(file, self.source["media_folders"]) for file in files):
                raise Fault("media-missing", DROPS_ON_ENCODING, self._shown(name))
            tag = f"<{name[:-1]}>"
            if self.source["multimodal"] and sum(str(each["content"]).count(tag) for each in messages) > len(files):
                raise Fault("placeholders", GOES_ON, self._shown(name), [tag])
