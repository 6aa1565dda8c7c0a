package scheduler

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// Inside the package, times and spans are seconds, so that never is infinity.
const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
)

func seconds(t time.Time) float64 { return float64(t.Unix()) + float64(t.Nanosecond())/1e9 }

func instant(seconds float64) time.Time { return time.UnixMicro(int64(math.Ceil(seconds * 1e6))) }

func span(seconds float64) time.Duration {
	const century = 36500 * day
	return time.Duration(min(seconds, century) * float64(time.Second))
}

func never() float64 { return math.Inf(1) }

const (
	// maxKinds is one generation of records.
	maxKinds = 8192
	// guess is the run time of a job of which nothing at all is known.
	guess = minute
	// telling is the shortest run that says anything of a node's speed or a job's traffic.
	telling = 10
)

// Past is what the queue remembers of attempts that have ended.
type Past struct {
	// Records takes the place of Older when it is full, which bounds them both.
	Records  map[Kind]Record    `cbor:"1,keyasint"`
	Older    map[Kind]Record    `cbor:"2,keyasint"`
	Accounts map[uint32]Account `cbor:"3,keyasint"`
	Ledger   map[Heading]Usage  `cbor:"4,keyasint"`
	Day      int64              `cbor:"5,keyasint"` // of the ledger's last entry
	// Corrections are logarithms of how much faster than measured a node has proved.
	Corrections map[job.NodeName]float64 `cbor:"6,keyasint"`
	Streaks     map[job.NodeName]Streak  `cbor:"7,keyasint"`
	// SaveRates are the bytes of jobs' memory that each room saves in a second.
	SaveRates map[job.RoomName]float64 `cbor:"8,keyasint"`
}

func copyOf[K comparable, V any](from map[K]V) map[K]V {
	to := make(map[K]V, len(from))
	maps.Copy(to, from)
	return to
}

func (p *Past) clone() *Past {
	return &Past{copyOf(p.Records), copyOf(p.Older), copyOf(p.Accounts), copyOf(p.Ledger), p.Day, copyOf(p.Corrections), copyOf(p.Streaks), copyOf(p.SaveRates)}
}

// Record is how jobs of one kind have run. Run times are logarithms of seconds
// on the reference machine.
type Record struct {
	Runs   int     `cbor:"1,keyasint"`
	Failed int     `cbor:"2,keyasint"`
	Mean   float64 `cbor:"3,keyasint"`
	Spread float64 `cbor:"4,keyasint"` // the usual distance from Mean
	// Rate is its traffic in each of those. Cold and Warm are all of it, on a node
	// that had not and that had read the same data before.
	Rate quantity.Bytes `cbor:"5,keyasint"`
	Cold quantity.Bytes `cbor:"6,keyasint"`
	Warm quantity.Bytes `cbor:"7,keyasint"`
	Node job.NodeName   `cbor:"8,keyasint"` // of the last run
}

// Streak is a node's failures since it last completed anything.
type Streak struct {
	Kind  Kind    `cbor:"1,keyasint"`
	Count int     `cbor:"2,keyasint"`
	Since float64 `cbor:"3,keyasint"`
	Last  float64 `cbor:"4,keyasint"`
}

func (p *Past) record(kind Kind) Record {
	if record, found := p.Records[kind]; found {
		return record
	}
	return p.Older[kind]
}

func (p *Past) keep(kind Kind, record Record) {
	if p.Records[kind] = record; len(p.Records) >= maxKinds {
		p.Older, p.Records = p.Records, map[Kind]Record{}
	}
}

func (r *Record) add(logRun float64) {
	if r.Runs++; r.Runs > 1 {
		r.Spread += (math.Abs(logRun-r.Mean) - r.Spread) * max(0.25, 1/float64(r.Runs-1))
	}
	r.Mean += (logRun - r.Mean) * max(latestRunWeight, 1/float64(r.Runs))
}

func (r Record) steady() bool { return r.Runs >= 3 && r.Spread < 0.5 }

// learn takes in an attempt that has just ended.
func (p *Past) learn(j *Job, task *Task, failed bool) {
	if !failed && task.State != job.Completed && task.State != job.Timeout {
		return
	}
	grant := task.Grant
	kind, ran := j.profileOf(grant.Attempt.Task).kind, task.Ended.Sub(task.Started).Seconds()
	record, all, logRun := p.record(kind), p.record(Kind{UID: kind.UID}), math.Log(max(1, grant.Spent.Seconds()+ran*grant.Speed))
	if failed {
		streak := p.Streaks[task.Node]
		if streak.Kind != kind {
			streak = Streak{Kind: kind, Since: seconds(task.Ended)}
		}
		streak.Count, streak.Last = streak.Count+1, seconds(task.Ended)
		record.Failed++
		p.Streaks[task.Node] = streak
		p.keep(kind, record)
		return
	}
	delete(p.Streaks, task.Node)
	if computed := task.CPUTime.Seconds() > ran/2; computed && ran >= telling && grant.Spent == 0 && task.State == job.Completed && record.Runs >= 2 && record.Node != task.Node {
		// Work that varies says little, and no user's jobs can move a node's speed far.
		trust, most := 0.25/(1+6*record.Spread*record.Spread), math.Ln2
		p.Corrections[task.Node] = clamp(p.Corrections[task.Node]+trust*clamp(record.Mean-logRun, most), most)
	}
	if ran >= telling {
		rate := quantity.Bytes(float64(task.Traffic) / (ran * grant.Speed))
		if record.Rate = (cmp.Or(record.Rate, rate) + rate) / 2; grant.Warm {
			record.Warm = task.Traffic
		} else {
			record.Cold = task.Traffic
		}
	}
	record.Node = task.Node
	record.add(logRun)
	all.add(logRun)
	p.keep(kind, record)
	p.keep(Kind{UID: kind.UID}, all)
}

func clamp(value, most float64) float64 { return max(-most, min(value, most)) }

// Correction is how much faster than measured a node has run repeated work.
func (q *Queue) Correction(node job.NodeName) float64 { return math.Exp(q.past.Corrections[node]) }

// declared is the run time that a step's owner has led us to expect.
func declared(spec *job.Spec, step *job.Step) float64 {
	if spec.Estimate == 0 && len(step.EstimateOn) > 0 {
		var mean time.Duration
		for _, estimate := range step.EstimateOn {
			mean += estimate / time.Duration(len(step.EstimateOn))
		}
		return mean.Seconds()
	}
	return cmp.Or(spec.Estimate.Seconds(), spec.Time.Seconds(), guess)
}

// predict gives a run time on the reference machine, and whether it is more than a guess.
func (p *Past) predict(spec *job.Spec, kind Kind) (run float64, sure bool) {
	record, limit := p.record(kind), spec.Time.Seconds()
	blend := func(told, learnt, weight float64) float64 { return math.Exp(math.Log(told)*(1-weight) + learnt*weight) }
	switch {
	case spec.Estimate > 0 && record.steady():
		return blend(spec.Estimate.Seconds(), record.Mean, againstEstimate), true
	case spec.Estimate > 0:
		return spec.Estimate.Seconds(), true
	}
	weight := kindWeight
	if sure = record.steady(); sure {
		weight = steadyWeight
	} else if record.Runs == 0 {
		record, weight = p.record(Kind{UID: kind.UID}), strangeWeight
	} else {
		record.Mean += ownerWeight * (p.record(Kind{UID: kind.UID}).Mean - record.Mean)
	}
	switch {
	case record.Runs == 0:
		return cmp.Or(limit, guess), false
	case limit == 0:
		return math.Exp(record.Mean), sure
	}
	return min(limit, blend(limit, record.Mean, weight)), sure
}

// Faulty lists the nodes that keep failing the kind of work which a current
// attempt has just completed.
func (q *Queue) Faulty(completed job.Attempt) (nodes []job.NodeName) {
	const (
		leastFailures = 5
		byChance      = 1e-4
	)
	j := q.jobs[completed.Job]
	task, kind := j.Tasks[completed.Task], j.profileOf(completed.Task).kind
	for node, streak := range q.past.Streaks {
		// If no later task completes, then it is the work that has gone bad.
		if streak.Kind != kind || streak.Count < leastFailures || node == task.Node || seconds(task.Started) < streak.Since {
			continue
		}
		if seconds(j.Submitted) > streak.Last || task.Retried > 0 {
			continue // its owner may have mended it since
		}
		record := q.past.record(kind)
		elsewhere := float64(max(0, record.Failed-streak.Count))
		if math.Pow((elsewhere+1)/(elsewhere+float64(record.Runs)+3), float64(streak.Count)) < byChance {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}
