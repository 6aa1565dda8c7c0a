package scheduler

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/quantity"
)

// unstored stands for all of an array's tasks that nothing has happened to.
const unstored = -1

// Kind is one user's jobs that should take about the same time: they ask for
// the same CPUs and limit, and run the same command but for its digits.
type Kind struct {
	UID uint32 `cbor:"1,keyasint"`
	Sum uint64 `cbor:"2,keyasint"` // zero: all of the user's jobs
}

// profile is what a spec has in common with others.
type profile struct {
	kind  Kind
	shape uint64 // the kind, and all else that placement goes by
	data  uint64 // the files that it is likely to read
}

func profileOf(spec *job.Spec) (p profile) {
	sum, buffer := fnv.New64a(), make([]byte, 0, 256)
	digest := func(words []string, keepDigits bool, numbers ...int64) uint64 {
		buffer = buffer[:0]
		for _, word := range words {
			for _, letter := range []byte(word) {
				if keepDigits || letter < '0' || letter > '9' {
					buffer = append(buffer, letter)
				}
			}
			buffer = append(buffer, 0)
		}
		for _, number := range numbers {
			buffer = binary.AppendVarint(buffer, number)
		}
		sum.Write(buffer)
		return sum.Sum64()
	}
	p.data = digest([]string{spec.Dir, string(spec.Image)}, true, int64(spec.Owner.UID))
	sum.Reset()
	if spec.Batch != nil {
		digest([]string{spec.Batch.Script}, false)
	}
	p.kind = Kind{spec.Owner.UID, digest(append([]string{spec.Name, spec.Dir}, spec.Args...), false, int64(spec.CPUs), int64(spec.Time)) | 1}
	words := []string{string(spec.Room), string(spec.Image), string(spec.Head)}
	for _, feature := range spec.Features {
		words = append(words, string(feature))
	}
	for _, arch := range slices.Sorted(maps.Keys(spec.Builds)) {
		words = append(words, string(arch))
	}
	if spec.Divisible {
		words = append(words, "")
	}
	if isShaped(spec) {
		words = append(words, fmt.Sprint(spec.Shape))
	}
	if spec.Sleeps {
		words = append(words, " ")
	}
	if spec.Only != nil || spec.Avoid != nil || spec.Exclusive {
		words = append(words, fmt.Sprint(spec.Only, spec.Avoid, spec.Exclusive))
	}
	p.shape = digest(words, true, int64(spec.Warning.Lead), int64(spec.Memory), int64(spec.Scratch), int64(spec.IO), int64(spec.Priority), int64(spec.Estimate))
	return p
}

func (j *Job) profileOf(number int) profile {
	if j.flow != nil {
		return j.flow.steps[number-1].profile
	}
	return j.profile
}

// A lane is tasks that are ready and alike, oldest first. Only its first needs a
// rank or a search for a node, so a million of them cost no more than one.
type lane struct {
	entries []entry // none, once the lane is closed
	user    *user
}

type entry struct {
	job    *Job
	number int
}

type laneKey struct {
	uid             uint32
	shape           uint64
	array           job.ID // it has lanes of its own, because of its limit
	step            int
	needs           quantity.Bytes
	outlasts        time.Duration
	shuns           job.NodeName
	asleep, wakeful bool
}

// first is the task to start next.
func (l *lane) first() (*Job, int) {
	e := l.entries[0]
	if e.number == unstored {
		return e.job, e.job.Array.At(e.job.next)
	}
	return e.job, e.number
}

// cpus is what each task asks for.
func (l *lane) cpus() int {
	j, number := l.first()
	return j.SpecOf(number).CPUs
}

// size counts the tasks.
func (l *lane) size() int {
	if len(l.entries) > 0 && l.entries[0].number == unstored {
		return l.entries[0].job.Array.Len() - len(l.entries[0].job.Tasks)
	}
	return len(l.entries)
}

func (j *Job) hasUnstoredLane() bool { return j.Array.IsArray() && j.flow == nil }

func (j *Job) laneKey(number int) laneKey {
	key := laneKey{uid: j.Spec.Owner.UID, shape: j.shape}
	if j.Array.IsArray() {
		key.array = j.ID
	}
	if j.flow != nil || number == unstored {
		key.step = number
	}
	if task := j.Tasks[number]; task != nil {
		if key.needs, key.outlasts = task.Needs, task.Outlasts; task.Shuns {
			key.shuns = task.Node
		}
		if key.wakeful = task.Slept().Wakeful; task.Slept().Save != nil {
			key.array, key.step, key.asleep = j.ID, number, true // no other is like it
		}
	}
	return key
}

func (j *Job) isReady(number int) bool {
	switch {
	case j.OnHold || len(j.Awaits) > 0 || !j.NotBefore.IsZero() || j.stateOf(number) != job.Pending:
		return false
	case number == unstored:
		return len(j.Tasks) < j.Array.Len()
	}
	return j.flow == nil || j.flow.steps[number-1].unmet == 0
}

// relist keeps a task in its lane exactly while it is ready.
func (q *Queue) relist(j *Job, number int) {
	if number != unstored || j.hasUnstoredLane() {
		q.enlist(j, number, j.isReady(number))
	}
}

func (q *Queue) relistAll(j *Job) {
	if !j.hasUnstoredLane() {
		for position := range j.Array.Len() {
			q.relist(j, j.Array.At(position))
		}
		return
	}
	if j.Summary.States[job.Pending] > 0 {
		for _, number := range j.Numbers(job.Ref{}) {
			q.relist(j, number)
		}
	}
	q.relist(j, unstored)
}

func (q *Queue) enlist(j *Job, number int, wanted bool) {
	key := j.laneKey(number)
	l := q.lanes[key]
	if l == nil {
		if wanted {
			l = &lane{entries: []entry{{j, number}}, user: q.userOf(j)}
			q.lanes[key] = l
			l.user.lanes++
			q.planner.opened(l)
		}
		return
	}
	at, listed := slices.BinarySearchFunc(l.entries, entry{j, number}, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.job.ID, b.job.ID), cmp.Compare(a.number, b.number))
	})
	switch {
	case wanted == listed:
	case wanted:
		l.entries = slices.Insert(l.entries, at, entry{j, number})
	case len(l.entries) == 1:
		l.entries = nil
		l.user.lanes--
		delete(q.lanes, key)
	case at == 0: // the usual case, in constant time
		l.entries[0], l.entries = entry{}, l.entries[1:]
	default:
		l.entries = slices.Delete(l.entries, at, at+1)
	}
}
