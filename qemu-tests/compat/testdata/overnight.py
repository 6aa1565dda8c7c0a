import pathlib
import time

import submitit


class Counter(submitit.helpers.Checkpointable):
    count = 0

    def __call__(self):
        began_at = self.count
        while not pathlib.Path("evening").exists():
            self.count += 1
            pathlib.Path("counting").write_text(str(self.count))
            time.sleep(0.2)
        return began_at > 0


executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
executor.update_parameters(timeout_min=600, slurm_signal_delay_s=20)
job = executor.submit(Counter())
resumed = job.result()
while job.get_info(mode="force")["State"] == "RUNNING":
    time.sleep(0.5)
print("job", job.job_id, "carried on from its checkpoint:", resumed, job.state)
