"""Extracts a typed record from a text. Usage: extract.py [HOST:PORT]"""

import sys
from typing import Literal

from lockstep_client import Client, IncompleteError
from pydantic import BaseModel, Field


class Order(BaseModel):
    customer: str = Field(max_length=40)
    item: str = Field(max_length=40)
    quantity: int = Field(ge=1, le=99)
    delivery: Literal["post", "pickup"]


TEXT = "Order from Ada Lovelace: 3 brass gears, to be sent by post."

with Client(*sys.argv[1:]) as client:
    try:
        print(
            client.parse(Order, f"Extract the order.\n\n{TEXT}", max_tokens=120).model_dump_json()
        )
    except IncompleteError as error:
        sys.exit(f"The budget ran out after: {error.reply.text}")
