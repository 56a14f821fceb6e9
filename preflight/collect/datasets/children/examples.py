"""A row as the trainer understands it, whatever its columns were called."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Example(NamedTuple):
    #: With the roles system, user, assistant and tool.
    messages: Sequence[dict[str, Any]] = ()
    #: Of preference data: the whole conversation with the other answer.
    rejected: Sequence[dict[str, Any]] = ()
    tools: Any = None
    #: The contents are joined as they are, without a template.
    plain: bool = False
    #: How many of the messages are the prompt. None where the answers are all that the assistant says.
    prompt_length: int | None = None
    #: Of a row that is tokenized already.
    token_ids: Sequence[int] = ()

    def texts(self) -> Iterator[str]:
        return (str(message.get("content") or "") for message in [*self.messages, *self.rejected])


def message(role: str, content: object) -> dict[str, Any]:
    return {"role": role, "content": content}
