// Package workload reads what the simulator runs: logs of jobs, recorded
// workflows and matrices of run times.
package workload

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"

	"nightgrid/internal/quantity"
	"nightgrid/internal/textfile"
	"nightgrid/scheduler"
)

// The limits on input.
const (
	MaxSize  = 256 * quantity.MiB // once it is unpacked
	MaxJobs  = 2_000_000
	MaxSteps = 100_000
	MaxSpan  = 100 * 365 * 24 * time.Hour
)

// Workload is jobs, and the machines that they ran on or that suit them.
type Workload struct {
	Jobs  []Submission // in the order of their times, and at least one
	Rooms []Room
	// Matrix is true if the run times are for these machines only.
	Matrix bool
	// Skipped counts a log's jobs that never ran.
	Skipped int
}

// Submission is a job, and the truth about it that no policy is told.
type Submission struct {
	At  time.Duration
	Job *scheduler.Job
	// Runs are its tasks' times on the reference machine.
	Runs []time.Duration
	// Rate is a task's traffic in each of those seconds, and Input what it reads
	// first unless its node has that cached.
	Rate, Input quantity.Bytes
}

// Read tells the kind of a file by its content.
func Read(file io.Reader, name string) (*Workload, error) {
	buffered := bufio.NewReader(file)
	var plain io.Reader = buffered
	var err error
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		plain, err = gzip.NewReader(buffered)
	}
	var text string
	if err == nil {
		text, err = textfile.From(plain, "it", MaxSize)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, gzip.ErrChecksum) {
		err = errors.New("it is cut short or damaged; fetch it again")
	}
	var work *Workload
	if err == nil {
		work, err = parse(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return work, nil
}

// maxTitle bounds the lines of words above the numbers.
const maxTitle = 20

func parse(text string) (*Workload, error) {
	if strings.HasPrefix(strings.TrimSpace(text), "{") || strings.Contains(text, `"schemaVersion"`) {
		return parseWfFormat(text)
	}
	text = textfile.Lines(text)
	for first := range rows(text) {
		if len(first.fields) == 2 || len(first.fields) == 3 {
			return parseMatrix(text)
		} else if len(first.fields) > swfUser {
			return parseSWF(text)
		}
		break
	}
	return nil, errors.New("it is no log in the Standard Workload Format, no workflow in WfFormat, " +
		"and no task matrix, which starts with its numbers of tasks and machines; check that it is the right file")
}

// row is a line that should hold numbers.
type row struct {
	line   int
	fields []string
}

// rows leaves out comments, empty lines, and a title or headings.
func rows(text string) func(yield func(row) bool) {
	return func(yield func(row) bool) {
		r, titles := row{}, 0
		for line := range strings.Lines(text) {
			r.line++
			if line = strings.TrimLeft(line, " \t\""); strings.HasPrefix(line, ";") || strings.HasPrefix(line, "#") {
				continue
			}
			// A comma among only a few numbers could be a decimal one.
			separators := " \t\n\u00a0\x1a;\""
			if strings.Count(line, ",") >= swfUser {
				separators += ","
			}
			const most = 1 << 16
			r.fields = r.fields[:0]
			for field := range strings.FieldsFuncSeq(line, func(c rune) bool { return strings.ContainsRune(separators, c) }) {
				if r.fields = append(r.fields, field); len(r.fields) > most {
					break
				}
			}
			if strings.Trim(line, separators+",") == "" {
				continue
			}
			if _, err := strconv.ParseFloat(r.fields[0], 64); err != nil && titles < maxTitle {
				titles++
			} else if titles = maxTitle; !yield(r) {
				return
			}
		}
	}
}

func (r row) number(field int, meaning string) (float64, error) {
	value, err := strconv.ParseFloat(r.fields[field], 64)
	if err != nil || math.IsNaN(value) || math.Abs(value) > MaxSpan.Seconds() {
		return 0, fmt.Errorf("line %d: %s is %.30q; write a number up to %.0f, with a point for decimals", r.line, meaning, r.fields[field], MaxSpan.Seconds())
	}
	return value, nil
}

func duration(seconds float64) time.Duration {
	return time.Duration(math.Round(seconds * float64(time.Second)))
}

// SingleNode keeps the jobs that fit the largest of the machines, and never divides them.
func (w *Workload) SingleNode(rooms []Room) (*Workload, error) {
	largest, kept := 0, *w
	for _, room := range rooms {
		for _, machine := range room.Machines {
			largest = max(largest, machine.CPUs)
		}
	}
	kept.Jobs = nil
	for _, submission := range w.Jobs {
		if j := *submission.Job; j.Spec.CPUs <= largest {
			j.Spec = new(*j.Spec)
			j.Spec.Divisible, submission.Job = false, &j
			kept.Jobs = append(kept.Jobs, submission)
		}
	}
	if len(kept.Jobs) == 0 {
		return nil, fmt.Errorf("no job fits a node of %d CPUs; give larger --machines, or leave out --single-node", largest)
	}
	return &kept, nil
}
