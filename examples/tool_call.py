"""A tool call and its result, through OpenAI's SDK. Usage: tool_call.py [BASE_URL]"""

import json
import sys

from openai import OpenAI
from openai.types.chat import ChatCompletionFunctionToolParam, ChatCompletionMessageParam

MAX_TURN_COUNT = 4
DEGREES = {"Oslo": 4, "Lima": 19, "Cairo": 31}
WEATHER: ChatCompletionFunctionToolParam = {
    "type": "function",
    "function": {
        "name": "get_temperature",
        "description": "The temperature in a city, in degrees Celsius.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"enum": list(DEGREES)}},
            "required": ["city"],
            "additionalProperties": False,
        },
    },
}

client = OpenAI(
    base_url=sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:8000/v1", api_key="none"
)
model = client.models.list().data[0].id
messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": "How warm is Lima?"}]

for turn_index in range(MAX_TURN_COUNT):
    # The smallest models would guess the temperature, so the first turn must be one call.
    reply = client.chat.completions.create(
        model=model,
        messages=messages,
        tools=[WEATHER],
        tool_choice="auto" if turn_index else "required",
        parallel_tool_calls=False,
        max_tokens=80,
    )
    turn = reply.choices[0].message.model_dump()
    if not turn["tool_calls"]:
        print(turn["content"])
        break
    messages.append({"role": "assistant", "tool_calls": turn["tool_calls"]})
    for call in turn["tool_calls"]:
        city = json.loads(call["function"]["arguments"])["city"]
        print(f"{call['function']['name']}({city}) = {DEGREES[city]}")
        messages.append(
            {"role": "tool", "tool_call_id": call["id"], "content": f"{DEGREES[city]} degrees"}
        )
else:
    sys.exit(f"The model gave no answer in {MAX_TURN_COUNT} turns.")
