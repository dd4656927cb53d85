"""Made-up PMUs in a sysfs tree."""

CORE_FORMAT = {"event": "config:0-7,32-35", "umask": "config:8-15", "edge": "config:18",
               "inv": "config:23", "cmask": "config:24-31", "ldlat": "config1:0-15",
               "filter": "config2:4-11,40-43"}
CORE_EVENTS = {"mem-loads": "event=0xcd,umask=0x1,ldlat=3", "slots-used": "event=0x1c2,umask=0x2",
               "per-chip": "event=0x10,umask=?"}


def add_pmu(root, name, number, formats=(), events=(), **files):
    directory = root / "bus/event_source/devices" / name
    files.update(type=number, **{f"format/{key}": value for key, value in dict(formats).items()},
                 **{f"events/{key}": value for key, value in dict(events).items()})
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(f"{text}\n")
