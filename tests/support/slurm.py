"""A Slurm cluster on loopback, in namespaces that nothing outside can reach and that end with it."""

import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from support.image import run

# Two nodes on one machine. Their sizes are declared and not enforced.
_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmctldLogFile={logs}/slurmctld.log
SlurmdLogFile={logs}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
NodeName=DEFAULT CPUs=8 RealMemory=70000
NodeName=one NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001
NodeName=two NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002
PartitionName=one Nodes=one Default=YES
PartitionName=both Nodes=one,two
PartitionName=urgent Nodes=one PriorityTier=10
"""
_START = """\
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo # glibc resolves nothing for Slurm while 127.0.0.1 is the only address.
hostname localhost
mount -t tmpfs -o mode=755 none /run
mount --bind "$0" /etc/slurm
mkdir /run/munge /run/state /run/spool-one /run/spool-two
mungekey --keyfile /run/munge/key
munged --force --key-file /run/munge/key --seed-file /run/munge/seed --log-file /run/munge/log
slurmctld
slurmd -N one
slurmd -N two
sleep infinity & wait
"""


@dataclass(frozen=True)
class Cluster:
    init: int

    def command(self, folder, *command):
        return ["nsenter", f"--target={self.init}", "--all", f"--wdns={folder}", *command]

    def ask(self, *command, **options):
        return run(*self.command("/", *command), **options).stdout


@contextmanager
def cluster(folder):
    (folder / "slurm.conf").write_text(_CONFIG.format(logs=folder))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    namespaces = ["unshare", "--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
    with subprocess.Popen([*namespaces, "bash", "-c", _START, folder]) as process:
        try:
            for _ in range(120):
                time.sleep(0.5)
                assert process.poll() is None, f"Slurm did not start; its logs are in {folder}"
                if (folder / "slurmd-two.log").exists():
                    found = Cluster(psutil.Process(process.pid).children()[0].pid)
                    if found.ask("sinfo", "-h", "-p", "both", "-o", "%D %t", check=False).strip() == "2 idle":
                        break
            else:
                raise AssertionError(f"Slurm's nodes did not come up; its logs are in {folder}")
            yield found
        finally:
            process.kill()
