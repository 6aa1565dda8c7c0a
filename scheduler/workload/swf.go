package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/job"
	"nightgrid/scheduler"
)

// The fields of the Standard Workload Format that are used, from 0.
const (
	swfNumber    = 0
	swfSubmit    = 1
	swfRun       = 3
	swfAllocated = 4
	swfAsked     = 7
	swfLimit     = 8
	swfUser      = 11
	swfProgram   = 13
)

// Logged is one job of a log.
type Logged struct {
	Number        float64
	At, Run, Time time.Duration
	CPUs          int
	User          uint32
	Program       string
}

func parseSWF(text string) (*Workload, error) {
	var log []Logged
	skipped, widest := 0, 0
	for r := range rows(text) {
		logged, err := parseLogged(r)
		switch {
		case err != nil:
			return nil, err
		case logged.Run < 0 || logged.CPUs < 1 || logged.At < 0:
			skipped++
		case len(log) == MaxJobs:
			return nil, fmt.Errorf("it has more than %d jobs; take a part of it", MaxJobs)
		default:
			log, widest = append(log, logged), max(widest, logged.CPUs)
		}
	}
	if len(log) == 0 {
		return nil, errors.New("none of its jobs has a run time and processors; check fields 4, 5 and 8")
	}
	processors := cmp.Or(header(text, "maxprocs"), max(header(text, "maxnodes"), widest))
	const mostProcessors = 1 << 21
	if processors > mostProcessors {
		return nil, fmt.Errorf("it is for %d processors, and the limit is %d; correct its MaxProcs", processors, mostProcessors)
	}
	work := FromLog(log, true)
	work.Skipped, work.Rooms = skipped, []Room{{Name: job.DefaultRoom, Machines: pool(processors)}}
	return work, nil
}

// pool is processors that divisible jobs cannot tell from single ones.
func pool(processors int) []Machine {
	const nodes = 16
	each := (processors + nodes - 1) / nodes
	list := machines(processors/each, each, 1)
	if rest := processors % each; rest > 0 {
		list = append(list, Machine{rest, 1})
	}
	return list
}

func parseLogged(r row) (Logged, error) {
	if len(r.fields) <= swfUser {
		return Logged{}, fmt.Errorf("line %d has %d fields, and a job has 18; mend it, or put a ; before it", r.line, len(r.fields))
	}
	var values [swfUser + 1]float64
	for _, field := range [...]int{swfNumber, swfSubmit, swfRun, swfAllocated, swfAsked, swfLimit, swfUser} {
		var err error
		if values[field], err = r.number(field, "field "+strconv.Itoa(field+1)); err != nil {
			return Logged{}, err
		}
	}
	logged := Logged{
		Number: values[swfNumber], At: duration(values[swfSubmit]), Run: duration(values[swfRun]), Time: duration(max(0, values[swfLimit])),
		CPUs: int(values[swfAsked]), User: uint32(max(0, values[swfUser])),
	}
	if logged.CPUs < 1 {
		logged.CPUs = int(values[swfAllocated])
	}
	if len(r.fields) > swfProgram {
		logged.Program = r.fields[swfProgram]
	}
	return logged, nil
}

// header reads a line such as "; MaxProcs: 128", or gives zero.
func header(text, key string) int {
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(line, ":"); found && strings.EqualFold(strings.Trim(name, ";#,\" \t"), key) {
			number := 0
			_, _ = fmt.Sscan(strings.Trim(value, ",;\" \t\n"), &number)
			return max(0, number)
		}
	}
	return 0
}

// FromLog makes a workload with no rooms, whose time starts with its first job's.
func FromLog(log []Logged, divisible bool) *Workload {
	slices.SortStableFunc(log, func(a, b Logged) int { return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.Number, b.Number)) })
	work, specs := &Workload{Jobs: make([]Submission, len(log))}, map[Logged]*scheduler.Job{}
	for i, logged := range log {
		alike := Logged{Time: logged.Time, CPUs: logged.CPUs, User: logged.User, Program: logged.Program}
		if specs[alike] == nil {
			// Programs are numbered, and the scheduler overlooks the digits in a name.
			name := strings.Map(func(r rune) rune { return r + 'A' }, logged.Program)
			specs[alike] = &scheduler.Job{Spec: &job.Spec{Name: name, Owner: job.Owner{UID: logged.User}, CPUs: logged.CPUs, Time: logged.Time, Divisible: divisible}}
		}
		work.Jobs[i] = Submission{At: logged.At - log[0].At, Job: specs[alike], Runs: []time.Duration{logged.Run}}
	}
	return work
}
