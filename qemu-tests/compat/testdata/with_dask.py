import os

from dask.distributed import Client
from dask_jobqueue import SLURMCluster

if __name__ == "__main__":
    cluster = SLURMCluster(cores=2, processes=1, memory="2GB", walltime="00:10:00", queue="default", account="physics", log_directory="logs",
                           scheduler_options={"host": "127.0.0.1", "dashboard_address": None})
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        total = client.submit(sum, client.map(lambda n: n * n, range(100))).result()
        print(total, sorted(client.run(os.getenv, "SLURMD_NODENAME").values()))
