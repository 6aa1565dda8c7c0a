package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"nightgrid/images"
	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/lab"
	"nightgrid/qemu-tests/timed"
)

// A usual site.
const (
	usualNodes = 40
	usualJobs  = 1000 // that wait or run, and as many that have finished
)

// site has rooms full of puppets that never finish their tasks, and in the room spare a node that is real.
type site struct {
	batchSystem
	size int
}

func (b bench) site(size int) (site, func()) {
	room, done := b.room()
	rooms := []string{"name = 'spare'\nalways_free = true", "name = 'empty'\nalways_free = true"}
	for number := range size {
		// Its lessons are days away, whenever this runs.
		rooms = append(rooms, fmt.Sprintf("name = 'lab-%d'\nzone = 'UTC'\nhours = ['%s 08:00-12:00, 13:00-16:00']", number+1, time.Now().UTC().AddDate(0, 0, 3).Format("Mon")))
	}
	config := "[[room]]\n" + strings.Join(rooms, "\n[[room]]\n") + "\n"
	must(room.StartHead(b.ctx, config+lab.Alone, lab.OwnNetwork()...), os.Mkdir(room.Path("work"), 0o755))
	get(room.Client.ConfirmClock(b.ctx))
	s := site{b.ours(room), size}
	programs := filepath.Dir(b.program)
	s.env = append(s.env, fmt.Sprint("SIZE=", size), "PATH="+programs+":"+programs+"/slurm:"+os.Getenv("PATH"), "XDG_CONFIG_HOME="+room.Path("work"))
	get(room.Join(b.ctx, "node", "--cpus", strconv.Itoa(slots)))
	get(room.Client.ChangeNode(b.ctx, "node", api.Approve, api.NodeChange{Room: "spare"}))
	b.submitByAPI(s.batchSystem, usualJobs*size, api.Submission{Room: "spare"})
	s.drain()
	get(room.StartPuppets(b.ctx, usualNodes*size, 1000*time.Hour))
	for number := range usualNodes * size {
		get(room.Client.ChangeNode(b.ctx, fmt.Sprint("pc-", number+1), api.Approve, api.NodeChange{Room: job.RoomName(fmt.Sprint("lab-", number/usualNodes+1))}))
	}
	b.fill(s, usualJobs)
	must(os.WriteFile(room.Path("work/functions.sh"), []byte(timed.Functions), 0o644))
	s.bash(timed.Site)
	s.env = append(s.env, strings.Fields(string(get(os.ReadFile(room.Path("work/names")))))...)
	return s, done
}

func (b bench) fill(s site, jobsInEachRoom int) {
	for number := range s.size {
		b.submitByAPI(s.batchSystem, jobsInEachRoom, api.Submission{Name: "sweep", Room: job.RoomName(fmt.Sprint("lab-", number+1)), Seconds: time.Hour.Seconds()})
	}
}

func (s site) bash(script string) string {
	return output(s.room, &exec.Cmd{Path: "/bin/bash", Args: []string{"bash", "-ec", ". ./functions.sh; " + script}, Dir: s.room.Path("work"), Env: append(os.Environ(), s.env...)})
}

// time gives the median milliseconds.
func (s site) time(c timed.Case) float64 {
	const rounds = `export LC_NUMERIC=C
for n in $(seq %d); do
	{
		%s
		took= began=$EPOCHREALTIME
		%s
		echo $began $EPOCHREALTIME ${took:-0} >&3
		%s
	} 3>&1 > /dev/null
done`
	count := 5
	if c.Once {
		count = 1
	}
	var samples []float64
	for line := range strings.Lines(s.bash(fmt.Sprintf(rounds, count, c.Before, c.Line, c.After))) {
		var began, ended, took float64
		if get(fmt.Sscan(line, &began, &ended, &took)); took == 0 {
			took = ended - began
		}
		samples = append(samples, took*1000)
	}
	return median(samples)
}

func (b bench) sizes() {
	get(images.DefaultCache().Ensure(b.ctx, images.ARM64, os.Stderr))
	get(images.DefaultCache().EnsureDebian(b.ctx, images.Native, os.Stderr))
	cases := slices.DeleteFunc(append(timed.Commands(), timed.Calls()...), func(c timed.Case) bool { return c.Section != "" })
	measure := func(size int) map[string]float64 {
		s, done := b.site(size)
		defer done()
		took := map[string]float64{}
		for _, last := range []bool{false, true} {
			for _, c := range cases {
				if c.EndsTheSite == last {
					took[c.Name] = s.time(c)
				}
			}
		}
		return took
	}
	usual, large := measure(1), measure(10)
	fmt.Print("\n| Command or call | Usual | Ten times | Ratio |\n|---|---|---|---|\n")
	for _, c := range cases {
		fmt.Printf("| `%s` | %.1f ms | %.1f ms | %.1f |\n", c.Name, usual[c.Name], large[c.Name], large[c.Name]/usual[c.Name])
	}
}
