package main

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"nightgrid/internal/api"
)

const (
	pending = 50_000
	callers = 50
)

func (s batchSystem) milliseconds(line string) float64 {
	return medianOf(5, func() float64 {
		_, took := s.shell(line + " > /dev/null")
		return milliseconds(took)
	})
}

func (s batchSystem) headMebibytes() float64 {
	return float64(s.room.Head.Memory()) / (1 << 20)
}

// listing gives its time, and the head's memory after it.
func (s batchSystem) listing() (took, memory float64) {
	if listed := s.number(s.list + " | wc -l"); listed != pending+1 {
		panic("the listing has " + strconv.Itoa(int(listed)) + " lines")
	}
	return s.milliseconds(s.list), s.headMebibytes()
}

func fromAShell() api.Submission { return api.Submission{Env: api.Convert[api.Text](os.Environ())} }

// submitByAPI gives jobs a second.
func (b bench) submitByAPI(s batchSystem, count int, like api.Submission) float64 {
	like.Command, like.Dir = []api.Text{"/bin/true"}, api.Text(s.room.Path("work"))
	started := time.Now()
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			client := api.NewClient(s.room.State())
			defer client.Close()
			for range count / callers {
				get(client.Submit(b.ctx, like))
			}
		})
	}
	calling.Wait()
	return float64(count) / time.Since(started).Seconds()
}

func (b bench) queue() {
	system, done := b.oneNode()
	system.shell(system.pause)
	rate := b.submitByAPI(system, pending, fromAShell())
	took, memory := system.listing()
	squeue, _ := b.asSlurm(system).listing()
	bareRate := b.submitByAPI(system, pending, api.Submission{})
	done()
	slurm, done := b.slurm()
	defer done()
	slurm.shell(slurm.pause)
	_, submitting := slurm.shell(fmt.Sprintf("for part in 1 2 3 4; do %s & done; wait", repeat(pending/4, slurm.submit)))
	theirTime, theirMemory := slurm.listing()
	heading("50,000 pending jobs", "Slurm")
	ratio("Submitting: by our API, and by four sbatch loops", "/s", bareRate, pending/submitting.Seconds(), "10,000 /s")
	ratio("That, with a shell's environment in each", "/s", rate, pending/submitting.Seconds(), "10,000 /s")
	ratio("Listing them", "ms", took, theirTime, "0.5 x")
	ratio("That, with our `squeue`", "ms", squeue, theirTime, "0.5 x")
	ratio("The head's memory", "MiB", memory, theirMemory, "0.5 x")
}
