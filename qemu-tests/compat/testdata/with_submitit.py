import time

import submitit


def place():
    env = submitit.JobEnvironment()
    return env.global_rank, env.num_tasks, env.hostnames[env.node]


def state_of(job):
    while job.get_info(mode="force")["State"] in ("PENDING", "RUNNING"):
        time.sleep(0.5)
    return job.state


executor = submitit.AutoExecutor(folder="logs/%j", cluster="slurm")
executor.update_parameters(timeout_min=5, mem_gb=1, slurm_array_parallelism=2)
print([job.result() for job in executor.map_array(pow, range(5), [2] * 5)])
failing, sleeping = executor.submit(int, "x"), executor.submit(time.sleep, 600)
sleeping.cancel()
executor.update_parameters(nodes=2, tasks_per_node=1)
print(executor.submit(place).results())
print(state_of(failing))
print(state_of(sleeping))
