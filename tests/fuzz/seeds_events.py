from sysfs import CORE_EVENTS, CORE_FORMAT, add_pmu

EVENTS = ["cycles:upp,cs,off-cpu", "cpu_core/event=0xfc2,umask=4,edge,name=x,period=9/k", "r1a8",
          "cpu_atom/mem-loads,ldlat=3,branch_type=any/", "imc/per-chip,umask=1/", "slots-used",
          "LLC-load-misses/freq=10/", "uncore_*/config1=1,r12/"]


def seeds(directory):
    sysfs = directory.with_name(directory.name + "-sysfs")
    add_pmu(sysfs, "cpu_core", 4, CORE_FORMAT, CORE_EVENTS, cpus="0-3")
    add_pmu(sysfs, "cpu_atom", 8, CORE_FORMAT, CORE_EVENTS, cpus="4,5")
    add_pmu(sysfs, "uncore_imc_0", 12, CORE_FORMAT, CORE_EVENTS, cpumask="0")
    for position, event in enumerate(EVENTS):
        (directory / str(position)).write_text(event)
