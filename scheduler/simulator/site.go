package simulator

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
	"nightgrid/internal/room"
	"nightgrid/scheduler"
	"nightgrid/scheduler/workload"
)

const repairTime = 10 * time.Minute

type simRoom struct {
	workload.Room
	nodes    []*node
	inLesson bool
	windows  []scheduler.Window
	// moving are the attempts that share its bandwidth.
	moving []*attempt
}

type node struct {
	scheduler.Node
	room         *simRoom
	failed, dead bool
	cached       []string // directories, latest last
	// busy and up are CPU seconds, and up counts until upAt.
	busy, up float64
	upAt     time.Duration
}

func (n *node) isUp() bool { return !n.failed && !n.dead && !n.room.inLesson }

func (s *simulation) free(n *node) int {
	if !n.isUp() {
		return 0
	}
	return n.CPUs - s.queue.Used(n.Name).CPUs
}

func (s *simulation) build() {
	for _, plan := range s.Rooms {
		r := &simRoom{Room: plan}
		for _, machine := range plan.Machines {
			n := &node{room: r, Node: scheduler.Node{
				Name: workload.MachineName(len(s.nodes)), Room: plan.Name, Speed: machine.Speed, Bandwidth: plan.Bandwidth,
				Resources: scheduler.Resources{CPUs: machine.CPUs, Memory: quantity.Bytes(machine.CPUs) * quantity.GiB},
			}}
			r.nodes, s.nodes, s.named[n.Name] = append(r.nodes, n), append(s.nodes, n), n
		}
		if s.rooms = append(s.rooms, r); len(plan.Hours) > 0 {
			s.followTimetable(r)
		}
	}
	s.changed = true
}

// describe lists every node, whether it is up or not.
func (s *simulation) describe() []scheduler.Node {
	if s.everyNode == nil {
		for _, n := range s.nodes {
			n.Windows = n.room.windows
			s.everyNode = append(s.everyNode, n.Node)
		}
	}
	return s.everyNode
}

func (s *simulation) working() (up []scheduler.Node) {
	for i, node := range s.describe() {
		if s.nodes[i].isUp() {
			up = append(up, node)
		}
	}
	return up
}

// followTimetable puts a room into its present mode, and comes back for the next.
func (s *simulation) followTimetable(r *simRoom) {
	const ahead = 15 * 24 * time.Hour
	now := s.clock()
	schedule := room.Timetable{Zone: time.UTC, Hours: r.Hours}.Schedule(nil, room.Span{Start: now, End: now.Add(ahead)})
	r.windows = []scheduler.Window{}
	for _, window := range schedule.Free {
		r.windows = append(r.windows, scheduler.Window(window))
	}
	next, free := schedule.Covers.End, false
	if len(r.windows) > 0 {
		if next, free = r.windows[0].Start, schedule.Free[0].Contains(now); free {
			next = r.windows[0].End
		}
	}
	s.change(r.nodes, "its room was needed", func() { r.inLesson = !free })
	s.at(next.Sub(epoch()), func() { s.followTimetable(r) })
}

// change may take nodes up or down.
func (s *simulation) change(nodes []*node, why string, change func()) {
	for _, n := range nodes {
		n.account(s.now)
	}
	change()
	s.changed, s.everyNode = true, nil
	for _, n := range nodes {
		if n.isUp() {
			continue
		}
		n.cached = nil
		for _, lost := range s.queue.Running(n.Name) {
			outcome := job.Outcome{State: job.Lost, Reason: why}
			if n.room.inLesson {
				outcome.EvictedAfter = s.now - s.running[lost].began
			}
			s.sums.Lost++
			s.end(s.running[lost], outcome)
		}
	}
}

func (n *node) account(now time.Duration) {
	if n.isUp() {
		n.up += float64(n.CPUs) * (now - n.upAt).Seconds()
	}
	n.upAt = now
}

// planFaults draws from sources of their own, so that every policy meets the same faults.
func (s *simulation) planFaults() {
	source := func(stream int) *rand.Rand { return rand.New(rand.NewPCG(s.Seed, uint64(stream))) } //nolint:gosec // seeded on purpose
	if lost := min(int(math.Ceil(s.Lose*float64(len(s.nodes))-1e-9)), len(s.nodes)-1); lost > 0 {
		random, within := source(1), s.leastMakespan()
		for _, at := range random.Perm(len(s.nodes))[:lost] {
			n := s.nodes[at]
			s.at(duration(random.Float64()*within), func() { s.change([]*node{n}, fmt.Sprint(n.Name, " died"), func() { n.dead = true }) })
		}
	}
	for i := 0; s.FailEvery > 0 && i < len(s.nodes); i++ {
		s.failNowAndThen(s.nodes[i:i+1], source(2+i))
	}
}

func (s *simulation) failNowAndThen(one []*node, random *rand.Rand) {
	s.at(s.now+duration(random.ExpFloat64()*s.FailEvery.Seconds()), func() {
		s.change(one, fmt.Sprint(one[0].Name, " failed"), func() { one[0].failed = true })
		s.at(s.now+repairTime, func() {
			s.change(one, "", func() { one[0].failed = false })
			s.failNowAndThen(one, random)
		})
	})
}

// leastMakespan is seconds that no policy can beat, so a node that dies within them is missed.
func (s *simulation) leastMakespan() (least float64) {
	var work, power, fastest float64
	for _, n := range s.nodes {
		power, fastest = power+float64(n.CPUs)*n.Speed, max(fastest, n.Speed)
	}
	for _, truth := range s.work.Jobs {
		steps := slices.Clone(truth.Job.Workflow)
		for i := range steps {
			steps[i].After = slices.Clone(steps[i].After)
			for e := range steps[i].After {
				steps[i].After[e].Transfer = 0
			}
		}
		path := slices.Max(truth.Runs).Seconds()
		if steps != nil {
			path = slices.Max(steps.Ranks(func(i int) float64 { return truth.Runs[i].Seconds() }))
		}
		for _, run := range truth.Runs {
			work += run.Seconds() * float64(truth.Job.Spec.CPUs)
		}
		least = max(least, truth.At.Seconds()/s.Load+path/fastest)
	}
	return max(least, work/power)
}

func duration(seconds float64) time.Duration {
	return time.Duration(math.Round(min(seconds, 1.01*workload.MaxSpan.Seconds()) * float64(time.Second)))
}

// misjudge gives the job as its owner describes it.
func (s *simulation) misjudge(truth *workload.Submission) *scheduler.Job {
	j := *truth.Job
	if s.Error <= 1 {
		return &j
	}
	if j.Workflow == nil {
		// A limit that is too short would end the job, so it only errs upwards.
		j.Spec = new(*j.Spec)
		j.Spec.Time = duration(slices.Max(truth.Runs).Seconds()*math.Pow(s.Error, s.noise.Float64())) + time.Second
		return &j
	}
	wrong := func(estimate time.Duration) time.Duration {
		return duration(estimate.Seconds() * math.Pow(s.Error, 2*s.noise.Float64()-1))
	}
	j.Workflow = slices.Clone(j.Workflow)
	for i := range j.Workflow {
		step, exact := &j.Workflow[i], j.Workflow[i].EstimateOn
		if step.Estimate = wrong(step.Estimate); exact != nil {
			step.EstimateOn = map[string]time.Duration{}
			for _, name := range slices.Sorted(maps.Keys(exact)) {
				step.EstimateOn[name] = wrong(exact[name])
			}
		}
	}
	return &j
}
