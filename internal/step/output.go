package step

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
)

// output passes on one stream of one task. Where there are several tasks it does so
// in whole lines, so that none is torn by another's.
type output struct {
	to      io.Writer
	label   string
	whole   bool
	partial []byte
	midLine bool
}

func (l *launcher) openOutputs() error {
	for place := range l.Places {
		for range l.Places[place].Tasks {
			l.placeOf = append(l.placeOf, place)
		}
	}
	for rank, place := range l.placeOf {
		stdout, stderr, err := l.Output(rank, place)
		if err != nil {
			return err
		}
		var label string
		if l.Label {
			label = fmt.Sprintf("%*d: ", len(strconv.Itoa(len(l.placeOf)-1)), rank)
		}
		whole := len(l.placeOf) > 1 && !l.Unbuffered && (l.Terminal == nil || rank > 0)
		l.outputs = append(l.outputs, [2]*output{{to: stdout, label: label, whole: whole}, {to: stderr, label: label, whole: whole}})
	}
	return nil
}

func (o *output) write(data []byte) error {
	if !o.whole {
		return o.pass(data)
	}
	data = append(o.partial, data...)
	end := bytes.LastIndexByte(data, '\n') + 1
	if len(data)-end >= maxChunk {
		end = len(data)
	}
	o.partial = bytes.Clone(data[end:])
	return o.pass(data[:end])
}

// flush ends a labelled line, or the next task's label would be hidden in it.
func (o *output) flush() error {
	if o.label != "" && (o.midLine || len(o.partial) > 0) {
		o.partial = append(o.partial, '\n')
	}
	return o.pass(o.partial)
}

func (o *output) pass(data []byte) error {
	if o.label != "" {
		var labelled []byte
		for line := range bytes.Lines(data) {
			if !o.midLine {
				labelled = append(labelled, o.label...)
			}
			labelled, o.midLine = append(labelled, line...), !bytes.HasSuffix(line, []byte("\n"))
		}
		data = labelled
	}
	if len(data) == 0 {
		return nil
	}
	if _, err := o.to.Write(data); err != nil {
		return fmt.Errorf("write the tasks' output: %w", err)
	}
	return nil
}
