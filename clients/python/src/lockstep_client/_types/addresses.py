"""Patterns of IP interfaces and networks, URLs and email addresses."""

import re
from collections.abc import Mapping
from typing import Any

from lockstep_client._types.digits import either, integers

_IPV4 = r"((25[0-5]|(2[0-4]|1\d|[1-9]?)\d)\.?\b){4}"
_GROUP = r"[\dA-Fa-f]{1,4}"
_GROUPS = f"({_GROUP}(:{_GROUP}){{0,6}})?"
_IPV6 = f"({_GROUP}(:{_GROUP}){{7}}|(?!(.*:){{8}}){_GROUPS}::{_GROUPS})"
_IPV4_PREFIX, _IPV6_PREFIX = r"(3[0-2]|[12]?\d)", r"(12[0-8]|(1[01]|[1-9]?)\d)"

IPV4_INTERFACE = f"^{_IPV4}(/{_IPV4_PREFIX})?$"
IPV6_INTERFACE = f"^{_IPV6}(/{_IPV6_PREFIX})?$"


def _ipv4_network() -> str:
    """A network has no bit set after its prefix.

    Either the prefix covers the last octet that is not 0, or it ends inside that octet, which is
    then a multiple of a power of two.
    """
    covers = r"0\.0\.0\.0/|.*(\.0\.0\.0/([89]|..)|\.0\.0/(1[6-9]|[23].)|\.0/(2[4-9]|3.)|/32)"
    ends_inside = r".*(\.0\.0\.0/|\.0\.0/(9|..)|\.0/(1[7-9]|[23].)|/(2[5-9]|3.))"
    multiples = {1: r"\d*[02468]", 2: r"(\d*[02468])?[048]|\d*[13579][26]"}
    branches = []
    for free_count in range(1, 8):
        size = 2**free_count
        octet = multiples.get(free_count, "|".join(map(str, range(size, 256, size))))
        prefix = either(str(end - free_count) for end in (8, 16, 24, 32))
        branches.append(rf"({octet})(\.0)*/{prefix}")
    return rf"^(?={covers}|(?={ends_inside}).*\b(?!0){either(branches)}$){_IPV4}/{_IPV4_PREFIX}$"


def _ipv6_network() -> str:
    """As for IPv4, with groups before a final `::`. Past 64 bits, a prefix covers whole groups."""
    covers = [rf"(\w+:){{{count}}}:/{integers(16 * count, 128)}" for count in range(1, 8)]
    ends_inside = [rf"(\w+:){{{n}}}:/{integers(16 * n - 15, 16 * n)}" for n in range(1, 5)]
    branches = []
    for free_count in range(1, 16):
        zero_count, bit_count = divmod(free_count, 4)
        digits = ["", "[02468ace]", "[048c]", "[08]"][bit_count] + "0" * zero_count
        branches.append(f"{digits}::/{either(str(n - free_count) for n in (16, 32, 48, 64))}")
    inside = f"(?={either(ends_inside)}$).*{either(branches)}"
    return f"^(?=(::/.*|.*/128|{'|'.join(covers)}|{inside})$){_IPV6}/{_IPV6_PREFIX}$"


IPV4_NETWORK, IPV6_NETWORK = _ipv4_network(), _ipv6_network()

# The package email-validator refuses reserved names, and labels that look like Punycode.
_DOMAIN = r"(?!.*--|.*\.(arpa|invalid|local(host)?|onion|test)>?$)([\w-]{1,63}\.){1,4}[a-z]{2,24}"
# This one stands beside the format `email`.
EMAIL = rf'^[^"]{{1,64}}@{_DOMAIN}$'
_ADDRESS = rf"(?=.{{1,64}}@)[\w+-]+(\.[\w+-]+)*@(?!.*(_|\.-|-\.)|-){_DOMAIN}"
NAME_AND_EMAIL = rf"^(?=[^<>]*$|.*<.*>$)(([\w'À-ÖØ-öø-ſ-]{{1,24}} ){{1,6}}<)?{_ADDRESS}>?$"

# A host whose last label starts with a digit is read as an IPv4 address.
_HOST = rf"(?![^/]*[Nn]--)(([\w-]+\.)*[A-Za-z][\w-]*|{_IPV4}|\[[\da-f:]+\])"
_AUTHORITY = rf"//([^/?#@,\[]+@)?{_HOST}(:{integers(1, 65535)})?([/?#]|$)"


def url_pattern(core: Mapping[str, Any]) -> str:
    """It stands beside the format `uri`, which checks all that follows the host."""
    schemes = core.get("allowed_schemes")
    if schemes == ["file"]:
        return "^file:///"
    if schemes:
        names = [re.sub(r"[+.]", r"\\\g<0>", name) for name in schemes if name != "file"]
        return f"^{either(names)}:{_AUTHORITY}"
    with_host = rf"(?!file:)[a-z\d+.-]+:{_AUTHORITY}"
    if core.get("host_required") or core["type"] == "multi-host-url":
        return f"^{with_host}"
    return f"^({with_host}|(?!(https?|wss?|ftp):)[a-z]+:([^/]|///))"
