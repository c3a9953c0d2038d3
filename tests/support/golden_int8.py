"""Models that mix every quantized format, and what one request gives on them in int8."""

import zlib

from gguf import GGMLQuantizationType as Type
from support import gguf_files, quantized_files

GROUPED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
GROUPED += ["IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS"]

REQUEST = {"prompt": "one two three, " * 5, "raw": True, "kind": "regex", "max_tokens": 40}
REQUEST |= {"grammar": "[a-z]{4} and then [0-9]{3}", "temperature": 0.9, "seed": 1}

# Users hold such fingerprints and digests: no change may alter them.
GOLDEN = {
    "gguf": (
        "v1:int8:kv-fp32:85351ff09e41614ebce9a87ff1e933902abbc1af680a59219398fc429c04afd7",
        "v1:7ed246d416b181e628bad237962e9b2be79fd76347e7c31f645a31e2ba0af711",
    ),
    "gguf with experts": (
        "v1:int8:kv-fp32:fd780c89d6221fd4b9dd4005ee149a644b3eaeb51e2afeb5b113bdff6f375467",
        "v1:be447804ea33c24243f378b4d11de1fe2de9bea676ec46c12827cb961865b28f",
    ),
    "safetensors": (
        "v1:int8:kv-fp32:135aa4132efdde9e15bfd8775954a8bdea85829d04e0325c5c02946771c8b174",
        "v1:a50357e8525af99bdce157092cc8c28d7171356dd955f38327064afc84330d1f",
    ),
    "safetensors with experts": (
        "v1:int8:kv-fp32:1b06d1ad35d7c33f9915369b714d5dad27356f3814cc94ef6c2dd5fcc4804b81",
        "v1:359d76c2e4704d6591eee944b69b06eec8f6de5576c487cbd2fd06f08272f6e1",
    ),
}


def any_type(name):
    return Type[GROUPED[zlib.crc32(name.encode()) % len(GROUPED)]]


def write_golden_model(name, folder):
    expert_count = 4 * ("experts" in name)
    if name.startswith("gguf"):
        return gguf_files.random_model(any_type, expert_count).write(folder / "model.gguf")
    return quantized_files.mixed_model(expert_count).write(folder / "model")
