"""What LLaMA-Factory makes of a row: llamafactory/data/converter.py, then data/processor/.

It drops a row whose turns do not suit the stage, and stops at any other fault.
"""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any

from .column_types import ITEM
from .examples import Example, message
from .faults import DROPS_ON_ENCODING, STOPS, STOPS_AT_STEP, Fault
from .rules import Rules, wrong_type

if TYPE_CHECKING:
    from .rules import Messages

#: data/parser.py. An entry that has "columns" or "tags" at all loses every default among them.
_COLUMNS = {"prompt": "instruction", "query": "input", "response": "output", "messages": "conversations"}
_TAGS = {
    "role_tag": "from",
    "content_tag": "value",
    "user_tag": "human",
    "assistant_tag": "gpt",
    "observation_tag": "observation",
    "function_tag": "function_call",
    "system_tag": "system",
}
_ROLES = {"user_tag": "user", "assistant_tag": "assistant", "observation_tag": "tool", "function_tag": "function"}
_MEDIA = ("images", "videos", "audios")
_PROMPT_ROLES = ("user", "tool")


class LlamaFactoryRules(Rules):
    def prepare(self) -> None:
        entry = self.source["entry"]
        self._columns, self._tags = entry.get("columns", _COLUMNS), entry.get("tags", _TAGS)
        self._formatting, self._ranking = entry.get("formatting", "alpaca"), entry.get("ranking")
        self._roles = {self._tags.get(tag): role for tag, role in _ROLES.items()}
        self._stage = self.source["stage"]
        self.role_keys = [self._tags.get("role_tag")]
        self.used = [column for column in self._columns.values() if column in self.columns]
        self.reads_text = self.template.takes_media is True or any(map(self._columns.get, (*_MEDIA, "tools")))
        if self.template.takes_media and self.template.tokenizer.lacks_processor and self._stage != "pt":
            raise Fault("no-processor", certain=not self.template.tokenizer.has_own_code)
        is_alpaca = self._formatting == "alpaca"
        read = ["prompt", "query", "history", "system", "tools"] if is_alpaca else ["messages"]
        read += ["tools"] if self._formatting == "sharegpt" else []
        for name in [*read, *_MEDIA]:
            if self._columns.get(name):
                self.require(self._columns[name])
        if not is_alpaca:
            self._require_keys("messages")

    def _named(self, name: str) -> str:
        """A column that the trainer reads even where the entry names none."""
        if not self._columns.get(name):
            raise Fault("unnamed", STOPS, f"columns.{name}")
        self.require(self._columns[name])
        return str(self._columns[name])

    def _require_keys(self, name: str) -> None:
        column = self._named(name)
        parent = (column, ITEM) if name == "messages" else (column,)
        for tag in ("role_tag", "content_tag") if self.types.get(parent) == "object" else ():
            if not self._tags.get(tag):
                raise Fault("unnamed", STOPS, f"tags.{tag}")
            if (*parent, self._tags[tag]) not in self.types:
                raise Fault("tag", STOPS, tag, [self._tags[tag], *self.present(*parent)])

    def _value(self, row: dict[str, Any], name: str) -> Any:
        return row.get(self._named(name)) if self._columns.get(name) else None

    def convert(self, row: dict[str, Any]) -> Example | None:
        system, prompt, answers = self._alpaca(row) if self._formatting == "alpaca" else self._sharegpt(row)
        if self._stage == "pt":
            if not prompt:
                raise Fault("turn-order", STOPS, self._columns["messages"])
            return Example([message("assistant", self._text(prompt[0]))], plain=True)
        self._check_answers(row, answers)
        shown = [message("system", system)] if system else []
        chosen = [*shown, *prompt, *answers[:1]]
        rejected = [*shown, *prompt, answers[1]] if self._stage in ("dpo", "rm") else []
        if system and not isinstance(system, str):
            raise wrong_type(self._columns.get("system") or "system", system, "string")
        for each in [*prompt, *answers]:
            self._text(each)
        tools = self._tools(row)
        self._check_media(row, [*prompt, *answers[:1]])
        return Example([*shown, *prompt] if self._stage == "ppo" else chosen, rejected, tools)

    def _alpaca(self, row: dict[str, Any]) -> tuple[Any, Messages, Messages]:
        history = self._value(row, "history")
        prompt: Messages = []
        for turn in history if isinstance(history, list) else ():
            if not isinstance(turn, (list, dict, str)) or len(turn) != 2:
                raise Fault("history", STOPS, self._columns["history"])
            prompt += map(message, ("user", "assistant"), turn)
        parts = {name: self._value(row, name) for name in ("prompt", "query")}
        for name, part in parts.items():
            if not isinstance(part, str):
                self.reads_text = self.reads_text or part is not None  # A zero passes, as an empty string does.
                if part:
                    raise wrong_type(self._columns[name], part, "string")
        prompt.append(message("user", "\n".join(filter(None, parts.values()))))
        answers = [] if isinstance(self._value(row, "kto_tag"), bool) else self._pair(row, str)
        if not answers:
            response = self._value(row, "response")
            is_rated = isinstance(self._value(row, "kto_tag"), bool)
            answers = [response, ""] if is_rated else [response] if isinstance(response, str) else []
        return self._value(row, "system"), prompt, [message("assistant", answer) for answer in answers]

    def _pair(self, row: dict[str, Any], wanted: type) -> list[Any]:
        if not self._ranking or not isinstance(row.get(self._named("chosen")), wanted):
            return []
        pair = [row[self._named("chosen")], row.get(self._named("rejected"))]
        return pair if isinstance(pair[1], wanted) else []

    def _sharegpt(self, row: dict[str, Any]) -> tuple[Any, Messages, Messages]:
        column, role_key = self._columns["messages"], self._tags.get("role_tag")
        items = row.get(column)
        if not isinstance(items, list) and items != "":
            raise wrong_type(column, items, "array")
        for item in items:
            if not isinstance(item, dict):
                raise wrong_type(f"{column}[]", item, "object")
        if items and self._tags.get("system_tag") and items[0].get(role_key) == self._tags["system_tag"]:
            system, items = items[0].get(self._tags["content_tag"]), items[1:]
        elif self._formatting == "sharegpt":
            system = self._value(row, "system")
        else:
            system = row.get(self._columns.get("system", ""))
        turns = self._openai_turns(items) if self._formatting == "openai" else [self._turn(item) for item in items]
        effect = STOPS if self._stage == "pt" else DROPS_ON_ENCODING
        for number, turn in enumerate(turns):
            if turn["role"] is None:
                raise Fault("role", effect, column, [str(tag) for tag in self._roles if tag])
            if (turn["role"] in _PROMPT_ROLES) != (number % 2 == 0):
                raise Fault("turn-order", effect, column)
        # Preference data ends with the user's turn, and other data with the assistant's.
        ends_with_the_user = len(turns) % 2 == 1
        if not turns or ends_with_the_user != bool(self._ranking):
            raise Fault("last-turn" if turns else "empty-row", effect, column)
        if isinstance(self._value(row, "kto_tag"), bool):
            return system, turns[:-1], [turns[-1], message("assistant", "")]
        pair = self._pair(row, dict)
        if not pair:
            return system, turns[:-1], turns[-1:]
        self._require_keys("chosen")
        self._require_keys("rejected")
        answers = [self._turn(item) for item in pair]
        if any(answer["role"] is None for answer in answers):
            raise Fault("role", STOPS, self._columns["chosen"], [str(self._tags.get("assistant_tag"))])
        return system, turns, answers

    def _turn(self, item: dict[str, Any]) -> dict[str, Any]:
        role = item.get(self._tags["role_tag"])
        known = self._roles.get(role) if isinstance(role, str) else None
        return {"role": known, "content": item.get(self._tags["content_tag"])}

    def _openai_turns(self, items: list[dict[str, Any]]) -> Messages:
        turns: Messages = []
        for item in items:
            turn = self._turn(item)
            if turn["role"] is None and item.get(self._tags["role_tag"]) != self._tags.get("system_tag"):
                raise Fault("role", STOPS, self._columns["messages"], [str(tag) for tag in self._roles if tag])
            if turn["role"] in ("assistant", "function") and item.get("tool_calls"):
                turn = message("assistant", str(item["tool_calls"]))
            if turn["role"] != "tool" or not turns or turns[-1]["role"] != "tool":
                turns.append(turn)
        return turns[:-1] if turns and turns[-1]["role"] == "tool" else turns

    def _check_answers(self, row: dict[str, Any], answers: Messages) -> None:
        if self._stage in ("dpo", "rm") and len(answers) < 2:
            wanted = str if self._formatting == "alpaca" else dict
            name = "rejected" if isinstance(self._value(row, "chosen"), wanted) else "chosen"
            if not self._columns.get(name):
                raise Fault("unnamed", DROPS_ON_ENCODING, f"columns.{name}")
            shown = "string" if wanted is str else "object"
            raise wrong_type(self._columns[name], self._value(row, name), shown, DROPS_ON_ENCODING)
        if self._stage == "kto" and len(answers) < 2:
            if not self._columns.get("kto_tag"):
                raise Fault("unnamed", DROPS_ON_ENCODING, "columns.kto_tag")
            raise wrong_type(self._columns["kto_tag"], self._value(row, "kto_tag"), "boolean", DROPS_ON_ENCODING)
        if self._stage == "sft" and len(answers) == 2:
            raise Fault("rated", DROPS_ON_ENCODING, self._columns["kto_tag"])
        if self._stage == "sft" and not answers:
            if not self._columns.get("response"):
                raise Fault("unnamed", DROPS_ON_ENCODING, "columns.response")
            raise wrong_type(self._columns["response"], self._value(row, "response"), "string", DROPS_ON_ENCODING)

    def _text(self, turn: dict[str, Any]) -> str:
        content = turn["content"]
        if not isinstance(content, str):
            is_alpaca = self._formatting == "alpaca"
            column = self._columns.get("history") or self._columns.get("response") or ""
            raise wrong_type(
                column if is_alpaca else f"{self._columns['messages']}[].{self._tags['content_tag']}", content, "string"
            )
        if turn["role"] == "function":
            self.reads_text = True
            # Templates wrap the call and the reasoning before it in tags of their own.
            if not re.search(r"<[^<>]+>|◁", content) and not _is_function_call(content):
                raise Fault("function-call", STOPS, self._columns["messages"])
        return content

    def _tools(self, row: dict[str, Any]) -> Any:
        tools = row.get(self._columns["tools"]) if self._columns.get("tools") else None
        if not tools or (self._formatting == "openai" and isinstance(tools, (list, dict))):
            return tools
        if not isinstance(tools, str):
            raise wrong_type(self._columns["tools"], tools, "string")
        try:
            return json.loads(tools)
        except (ValueError, RecursionError):
            raise Fault("tools", STOPS, self._columns["tools"]) from None

    def _check_media(self, row: dict[str, Any], turns: Messages) -> None:
        for name in _MEDIA:
            value, tag = self._value(row, name), self.source["placeholders"][name]
            files = value if isinstance(value, list) else [] if value is None else [value]
            column = self._columns.get(name) or name
            if files and self.template.takes_media is False:
                raise Fault("media-refused", STOPS, column)
            if self.template.takes_media and sum(turn["content"].count(tag) for turn in turns) != len(files):
                raise Fault("placeholders", STOPS, column, [tag], certain=bool(files) or name == "images")
            frames = (frame for file in files for frame in (file if isinstance(file, list) else [file]))
            if any(self.media_is_missing(frame, self.source["media_folders"]) for frame in frames):
                raise Fault("media-missing", STOPS_AT_STEP, column)


def _is_function_call(text: str) -> bool:
    try:
        calls = json.loads(text)
    except (ValueError, RecursionError):
        return False
    calls = calls if isinstance(calls, list) else [calls]
    return all(isinstance(call, dict) and "name" in call and "arguments" in call for call in calls)
