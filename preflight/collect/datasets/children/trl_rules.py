"""What TRL's commands make of a row: `_prepare_dataset` of each trainer, and trl/data_utils.py. A fault stops them."""

from __future__ import annotations

import glob
import json
import os
import re
from typing import TYPE_CHECKING, Any

from .column_types import ITEM, shown_path
from .examples import Example, message
from .faults import STOPS, STOPS_AT_STEP, Fault
from .rules import Rules, wrong_type

if TYPE_CHECKING:
    from .rules import Messages


class TrlRules(Rules):
    def prepare(self) -> None:
        self._stage = self.source["stage"]
        self._accepted: set[object] = set()
        self._effect = STOPS_AT_STEP if self._stage in ("grpo", "rloo") else STOPS
        self._read = self._columns_read()
        self.used = [*self._read, "tools"]
        for column in self._read:
            self.require(column)
        self._is_chat = any(self._holds_messages(column) for column in self._read)
        self.uses_chat_template = self._is_chat
        if self._is_chat and self.template.is_missing:
            raise Fault("no-chat-template", STOPS, self._read[0])
        if self.source["assistant_only"] and self._stage == "sft" and not self._is_chat:
            raise Fault("not-chat", STOPS, self._read[0])
        if self.source["assistant_only"] and self._stage == "sft" and self._cannot_mask():
            raise Fault("no-assistant-mask")

    def _cannot_mask(self) -> bool:
        """TRL has marked versions of some well-known templates, and knows those by their whole text."""
        text, package = self.template.text, self.source["package"]
        if not text or not package or re.search(r"\{%-?\s*generation\s*-?%\}", text):
            return False
        for path in glob.glob(f"{glob.escape(package)}/chat_templates/*.jinja"):
            with open(path, encoding="utf-8") as file:
                if file.read().strip() == text.strip():
                    return False
        # Releases without that folder have one in their code.
        return "<think>" not in text or os.path.isdir(f"{package}/chat_templates")

    def _holds_messages(self, column: str) -> bool:
        outer, inner = self.types.get((column,)), self.types.get((column, ITEM))
        return outer == "other" or (outer == "array" and inner in ("object", "other"))

    def _columns_read(self) -> list[str]:
        columns, stage = self.columns, self._stage
        if stage in ("grpo", "rloo"):
            return ["prompt"]
        if stage == "kto" and "chosen" not in columns:
            self.require("label")
            return ["prompt", "completion"]
        if stage != "sft":
            if stage == "rm" and {"chosen_input_ids", "chosen_ids"} & set(columns):
                return []
            # Releases differ on a prompt that is text beside answers that are whole conversations.
            has_prompt = "prompt" in columns and self._holds_messages("prompt") == self._holds_messages("chosen")
            return ["prompt", "chosen", "rejected"] if has_prompt else ["chosen", "rejected"]
        if "input_ids" in columns:
            return ["input_ids"]
        if "prompt" in columns:
            return ["prompt", "completion"]
        for column, key in (("messages", "role"), ("conversations", "from")):
            if (column, ITEM, key) in self.types or "other" in map(self.types.get, [(column,), (column, ITEM)]):
                return [column]
        text = self.source["text_column"]
        if text not in columns and self._holds_messages("messages"):
            raise Fault("missing-key", STOPS, "messages[].role", self.present("messages", ITEM))
        if text not in columns:
            raise Fault("unknown-columns", STOPS, text, self.present())
        return [text]

    def convert(self, row: dict[str, Any]) -> Example | None:
        if self._read == ["input_ids"]:
            return Example(token_ids=row["input_ids"]) if isinstance(row.get("input_ids"), list) else None
        parts = {column: self._messages(row.get(column), column) for column in self._read}
        if not parts:
            return None
        prompt = parts.pop("prompt", [])
        sequences = [[*prompt, *answer] for answer in parts.values()] or [prompt]
        tools = self._tools(row.get("tools"))
        if self._is_chat:
            self._render(sequences, tools)
        # Without a prompt the loss is on every token, unless the launch asks for the assistant's alone.
        by_role = (self.source["assistant_only"] or "chosen" in parts) and not prompt
        rejected = sequences[1] if len(sequences) > 1 else []
        return Example(sequences[0], rejected, tools, not self._is_chat, None if by_role else len(prompt))

    def _messages(self, value: Any, column: str) -> Messages:
        shown = shown_path((column,))
        if not self._is_chat:
            if not isinstance(value, str):
                raise wrong_type(shown, value, "string", self._effect)
            return [message("user" if column == "prompt" else "assistant", value)]
        if not isinstance(value, list):
            raise wrong_type(shown, value, "array", self._effect)
        if not value:
            raise Fault("empty-row", self._effect, shown, certain=len(self._read) == 1)
        if not all(isinstance(item, dict) for item in value):
            raise wrong_type(f"{shown}[]", None, "object", self._effect)
        if column == "conversations":
            return [message(item.get("from"), item.get("value")) for item in value]
        return value

    def _tools(self, tools: Any) -> Any:
        if not isinstance(tools, str):
            return tools
        self.reads_text = True
        try:
            return json.loads(tools)
        except (ValueError, RecursionError):
            raise Fault("tools", self._effect, "tools", certain=False) from None

    def _render(self, sequences: list[Messages], tools: Any) -> None:
        """The model's own template may refuse a role, an order of turns, or content that is no string."""
        for messages in sequences:
            form = tuple((str(each.get("role")), type(each.get("content")), len(each)) for each in messages)
            if form not in self._accepted:
                if self.template.refuses(messages, tools):
                    raise Fault("template-refuses", self._effect, shown_path((self._read[-1],)))
                if len(self._accepted) < 10_000:
                    self._accepted.add(form)
