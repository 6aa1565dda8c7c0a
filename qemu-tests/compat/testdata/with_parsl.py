import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def square(n):
    import os
    return n * n, os.environ["SLURM_JOB_ID"]


if __name__ == "__main__":
    provider = SlurmProvider(partition="default", nodes_per_block=2, max_blocks=1, walltime="00:10:00", launcher=SrunLauncher())
    with parsl.load(parsl.Config(executors=[HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)])):
        squares, jobs = zip(*[future.result() for future in [square(n) for n in range(10)]])
        print(sum(squares), set(jobs), [status.state.name for status in provider.status(["1"])])
