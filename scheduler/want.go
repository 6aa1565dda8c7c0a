package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// want is a task that looks for a node.
type want struct {
	job    *Job
	number int
	spec   *job.Spec
	profile
	needs quantity.Bytes
	shuns job.NodeName
	// lasts is the window that it needs and run its prediction, on the reference machine.
	lasts, run    float64
	sure, overdue bool
	// limit is what is left of it, after what was spent before its save.
	limit, spent  float64
	save          *job.Save
	interruptible bool
	runOn         map[string]time.Duration
	// rate is its traffic in a second on the reference machine, and fetch what it reads besides on a cold node.
	rate, fetch quantity.Bytes
	// inputs is when its predecessors' results can be on any node but
	// source, and inputsAtSource when they can be there.
	inputs, inputsAtSource float64
	source                 job.NodeName
}

func (r *round) want(j *Job, number int) *want {
	w := &want{job: j, number: number, spec: j.SpecOf(number), profile: j.profileOf(number)}
	task := j.Tasks[number]
	sleep := task.Slept()
	w.save, w.spent, w.lasts = sleep.Save, sleep.Spent.Seconds(), task.MustFit(w.spec).Seconds()
	w.run, w.sure = r.queue.past.predict(w.spec, w.kind)
	if w.limit = never(); w.spec.Time > 0 {
		w.limit = max(0.001, w.spec.Time.Seconds()-w.spent)
	}
	if w.interruptible = isInterruptible(w.spec) && !sleep.Wakeful; w.interruptible {
		w.lasts = max(w.lasts, min(w.spec.Time.Seconds(), w.limit, r.worthStarting(w)))
	}
	if w.save != nil {
		// What has overrun tends to go on.
		w.run, w.sure = min(w.limit, max(w.run-w.spent, w.spent*sureOverrun)), w.sure && w.run > w.spent
		w.lasts, w.needs = max(w.lasts, min(w.limit, r.worthStarting(w))), min(task.Memory, w.save.Memory*9/8)
	}
	if task != nil {
		if w.run = max(w.run, task.Outlasts.Seconds()); task.Shuns {
			w.shuns = task.Node
		}
		if task.Needs > 0 {
			w.needs = max(w.needs, min(task.Needs, r.largestMemory(w.spec, w.save)))
		}
	}
	if r.can(IOAwareness) {
		record := r.queue.past.record(w.kind)
		w.rate, w.fetch = cmp.Or(w.spec.IO, record.Rate), max(0, record.Cold-record.Warm)
	}
	if j.flow != nil {
		w.runOn = j.Workflow[number-1].EstimateOn
		if len(w.runOn) > 0 && !w.sure {
			w.run = max(w.run, slices.Max(slices.Collect(maps.Values(w.runOn))).Seconds()) // a node that is not named is no better
		}
		w.awaitInputs()
	}
	return w
}

// worthStarting is the least window in which a task that must leave again gets anything done.
func (r *round) worthStarting(w *want) float64 {
	if w.save == nil {
		return firstSaveMargin + 2*w.spec.Warning.Lead.Seconds()
	}
	return saveMargin + 3*w.save.Took.Seconds()
}

// refusalOn goes by what never changes.
func (w *want) refusalOn(h *host) Refusal {
	switch refusal := h.refusal(w.spec); {
	case refusal != "":
		return refusal
	case w.save != nil && !h.Processor.Runs(w.save.Processor):
		return OtherCPU
	case w.needs > h.Memory:
		return LittleMemory
	}
	return ""
}

func (w *want) awaitInputs() {
	for _, edge := range w.job.Workflow[w.number-1].After {
		from := w.job.Tasks[edge.From+1]
		if from == nil || edge.Transfer == 0 {
			continue
		}
		switch arrives := seconds(from.Ended) + edge.Transfer.Seconds(); {
		case from.Node == w.source:
			w.inputs = max(w.inputs, arrives)
		case arrives > w.inputs:
			w.inputs, w.inputsAtSource, w.source = arrives, w.inputs, from.Node
		default:
			w.inputsAtSource = max(w.inputsAtSource, arrives)
		}
	}
}

// RunTimeOn looks a node up in a step's own estimates.
func RunTimeOn(estimates map[string]time.Duration, n *Node) (time.Duration, bool) {
	if len(estimates) == 0 {
		return 0, false
	}
	if estimate, found := estimates[string(n.Name)]; found {
		return estimate, true
	}
	for _, feature := range n.Features {
		if estimate, found := estimates[string(feature)]; found {
			return estimate, true
		}
	}
	estimate, found := estimates[string(n.Room)]
	return estimate, found
}

// finish predicts the task's end, were it to start on a host at some time.
func (w *want) finish(h *host, start float64) float64 {
	inputs := w.inputs
	if h.Name == w.source {
		inputs = w.inputsAtSource
	}
	return max(start, inputs) + w.takes(h)
}

func (w *want) takes(h *host) float64 {
	takes := w.run / h.Speed
	if estimate, found := RunTimeOn(w.runOn, &h.Node); found {
		takes = estimate.Seconds()
	}
	if bandwidth := h.hall.bandwidth; bandwidth > 0 && w.fetch > bandwidth && !h.isWarm(w.data) {
		takes += float64(w.fetch) / float64(bandwidth)
	}
	return takes
}

// handicap makes a host the last resort if the task has failed there, or would be evicted.
func (w *want) handicap(h *host, finish, closes float64) float64 {
	if h.Name == w.shuns || w.sure && finish > closes && !w.interruptible {
		return 7 * day
	}
	return 0
}

// followsSpeed is true if the fastest host is the best.
func (w *want) followsSpeed() bool { return w.runOn == nil && w.inputs == 0 && w.fetch == 0 }

// ioOn is the part of a room's bandwidth that the task counts for at some speed.
// One task alone always fits, and light use that was only learnt is not counted.
func (w *want) ioOn(hall *hall, speed float64) quantity.Bytes {
	switch {
	case w.spec.IO > 0:
		return min(w.rate, hall.bandwidth)
	case w.rate < hall.bandwidth/50:
		return 0
	}
	return min(quantity.Bytes(float64(w.rate)*speed), hall.bandwidth)
}

func (w *want) limitOn(h *host) float64 { return h.stretch(w.limit) }
