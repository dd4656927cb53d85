LINES = [
    "--json report -ns comm,sym --children -g caller,0.5 -E10 --percent-limit=1% -C 0,2-3",
    "-i - export --format pprof --symbols map<a,b>(c,d),e -e cpu/event=1,umask=2/u --uid 0",
    "lock con -Y rwsem:R,mutex -k wait_max --since 10m",
    "record -d 1s -- true -x",
]


def seeds(directory):
    for number, line in enumerate(LINES):
        (directory / str(number)).write_text(line.replace(" ", "\0"))
