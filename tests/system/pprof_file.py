"""Reads pprof's format without any of profd's code, and checks every reference in it."""

import collections
import gzip

Sample = collections.namedtuple("Sample", "functions values labels")


def _varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 0x7f) << shift
        shift, at = shift + 7, at + 1
        if data[at - 1] < 0x80:
            return value, at


def _fields(data):
    """Field number -> list of integers or of bytes."""
    fields, at = collections.defaultdict(list), 0
    while at < len(data):
        tag, at = _varint(data, at)
        value, at = _varint(data, at)
        assert tag & 7 in (0, 2)
        if tag & 7 == 2:
            value, at = data[at:at + value], at + value
        fields[tag >> 3].append(value)
    return fields


def _packed(fields, number):
    data, at = b"".join(fields[number]), 0
    while at < len(data):
        value, at = _varint(data, at)
        yield value


def _number(fields, number):
    return fields[number][-1] if fields[number] else 0


class Profile:
    def __init__(self, compressed):
        data = gzip.decompress(compressed)
        top = _fields(data)
        strings = [text.decode() for text in top[6]]
        assert strings[0] == ""

        def text(fields, number):
            return strings[_number(fields, number)]

        def by_id(number):
            return {_number(item, 1): item for item in map(_fields, top[number])}

        mappings, locations, functions = by_id(3), by_id(4), by_id(5)
        assert all(_number(item, 2) in {0, *mappings} for item in locations.values())
        self.size = len(data)
        self.time_ns, self.duration_ns = _number(top, 9), _number(top, 10)
        self.types = [(text(item, 1), text(item, 2)) for item in map(_fields, top[1])]
        self.build_ids = {text(item, 5): text(item, 6) for item in mappings.values()}
        self.samples = [
            Sample([text(functions[_number(_fields(line), 1)], 2)
                    for location in _packed(sample, 1) for line in locations[location][4]],
                   list(_packed(sample, 2)),
                   {text(label, 1): text(label, 2) or _number(label, 3)
                    for label in map(_fields, sample[3])})
            for sample in map(_fields, top[2])]
        assert all(len(sample.values) == len(self.types) for sample in self.samples)

    def count(self, **labels):
        """The sum of the first value, over samples with these labels."""
        return sum(sample.values[0] for sample in self.samples
                   if labels.items() <= sample.labels.items())
