"""Asks one question through the official clients, whole and streamed, and saves what each one returned."""

import json
from pathlib import Path
from typing import Any

import anthropic
import openai

QUESTION = "What is the capital of France?"
ASK: dict[str, Any] = {"model": "smol", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 12}
chat, claude = openai.OpenAI(), anthropic.Anthropic()
events: dict[str, Any] = {"model": "smol", "input": QUESTION, "max_output_tokens": 16}
said = [
    chat.chat.completions.create(**ASK).choices[0].message.content,
    "".join(chunk.choices[0].delta.content or "" for chunk in chat.chat.completions.create(**ASK, stream=True)),
    chat.responses.create(**events).output_text,
    "".join(event.delta for event in chat.responses.create(**events, stream=True) if event.type.endswith("text.delta")),
    claude.messages.create(**ASK).content[0].text,
]
with claude.messages.stream(**ASK) as stream:
    said.append("".join(stream.text_stream))
Path("said.json").write_text(json.dumps(said))
