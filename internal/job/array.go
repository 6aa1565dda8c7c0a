package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// MaxTasks bounds one array.
const MaxTasks = 1_000_000

// Array is a set of task numbers in rising order. The zero value is the single
// task 0 of a job that is no array.
type Array struct {
	Spans []Span `cbor:"1,keyasint,omitempty"`
	Limit int    `cbor:"2,keyasint,omitempty"` // most tasks at once; zero: any number
}

// Span is Count task numbers from First, Step apart.
type Span struct {
	First  int `cbor:"1,keyasint"`
	Count  int `cbor:"2,keyasint"`
	Step   int `cbor:"3,keyasint"`
	Before int `cbor:"4,keyasint"` // tasks in earlier spans
}

func (s Span) last() int { return s.First + (s.Count-1)*s.Step }

// ParseArray reads lists such as 1-100, 0-90:10,95 and 1-100%4.
func ParseArray(text string) (Array, error) {
	array, err := parseArray(text)
	if err != nil {
		return Array{}, fmt.Errorf("array %.60q: %w; write it like 1-100, 1,5,9, 0-90:10 or 1-100%%4", text, err)
	}
	return array, nil
}

func parseArray(text string) (array Array, err error) {
	list, limit, limited := strings.Cut(text, "%")
	if limited {
		if array.Limit, err = parseNumber(limit); err != nil {
			return array, err
		}
		if array.Limit == 0 {
			return array, errors.New("%0 would let no task run")
		}
	}
	for item := range strings.SplitSeq(list, ",") {
		span, err := parseSpan(item)
		if err != nil {
			return array, err
		}
		array.Spans = append(array.Spans, span)
	}
	slices.SortFunc(array.Spans, func(a, b Span) int { return cmp.Compare(a.First, b.First) })
	total := 0
	for i := range array.Spans {
		span := &array.Spans[i]
		if i > 0 && span.First <= array.Spans[i-1].last() {
			return array, fmt.Errorf("its parts overlap at %d", span.First)
		}
		span.Before = total
		if total += span.Count; total > MaxTasks {
			return array, fmt.Errorf("it has more than %d tasks", MaxTasks)
		}
	}
	return array, nil
}

func parseSpan(item string) (Span, error) {
	bounds, stepText, stepped := strings.Cut(item, ":")
	firstText, lastText, ranged := strings.Cut(bounds, "-")
	if !ranged {
		lastText = firstText
	}
	if !stepped {
		stepText = "1"
	}
	first, firstErr := parseNumber(firstText)
	last, lastErr := parseNumber(lastText)
	step, stepErr := parseNumber(stepText)
	switch err := cmp.Or(firstErr, lastErr, stepErr); {
	case err != nil:
		return Span{}, err
	case last < first:
		return Span{}, fmt.Errorf("%d-%d runs backwards", first, last)
	case step == 0:
		return Span{}, errors.New("its step is 0")
	}
	return Span{First: first, Count: (last-first)/step + 1, Step: step}, nil
}

func parseNumber(text string) (int, error) {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%.20q is not a number from 0 to 2147483647", text)
	}
	return int(n), nil
}

// IsArray is false for a plain job.
func (a Array) IsArray() bool { return len(a.Spans) > 0 }

// Len counts the tasks.
func (a Array) Len() int {
	if !a.IsArray() {
		return 1
	}
	last := a.Spans[len(a.Spans)-1]
	return last.Before + last.Count
}

// At gives the number of the task at a position below Len.
func (a Array) At(position int) int {
	if !a.IsArray() {
		return 0
	}
	span := a.Spans[sort.Search(len(a.Spans), func(i int) bool { return a.Spans[i].Before > position })-1]
	return span.First + (position-span.Before)*span.Step
}

// Position reverses At, and reports whether the task exists.
func (a Array) Position(task int) (int, bool) {
	position := sort.Search(a.Len(), func(i int) bool { return a.At(i) >= task })
	return position, position < a.Len() && a.At(position) == task
}

func (a Array) String() string {
	parts := make([]string, len(a.Spans))
	for i, span := range a.Spans {
		parts[i] = strconv.Itoa(span.First)
		if span.Count > 1 {
			parts[i] += "-" + strconv.Itoa(span.last())
			if span.Step > 1 {
				parts[i] += ":" + strconv.Itoa(span.Step)
			}
		}
	}
	text := strings.Join(parts, ",")
	if a.Limit > 0 {
		text += "%" + strconv.Itoa(a.Limit)
	}
	return text
}
