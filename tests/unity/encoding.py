"""Protobuf's wire format by hand, for bytes that owe nothing to the code under test."""


def varint(value):
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def delimited(number, payload):
    """A string, bytes, packed or message field, present even when it is empty."""
    return varint(number << 3 | 2) + varint(len(payload)) + payload
