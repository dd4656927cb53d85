import json

FILTERS = {"since": 1, "until": 2, "pids": [7], "tids": [8], "trees": [1], "cpus": [0],
           "comms": ["worker"], "units": ["cr*"], "cgroups": ["/system.slice"], "containers": ["a"]}


def seeds(directory):
    calls = [{"method": f"io.profd.Query.{method}", "more": True, "parameters": {name: value}}
             for method in ("Report", "Locks") for name, value in FILTERS.items()]
    calls += [{"method": "org.varlink.service.GetInfo", "oneway": False},
              {"method": "org.varlink.service.GetInterfaceDescription",
               "parameters": {"interface": "org.varlink.service"}}]
    for position, call in enumerate(calls):
        (directory / str(position)).write_text(json.dumps(call))
