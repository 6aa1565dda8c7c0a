package cli

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"nightgrid/internal/api"
)

// table lines rows up in columns. An empty cell that is not the last shows as a
// dash, so that awk counts the columns right.
func table(w io.Writer, rows [][]string) error {
	var widths []int
	for _, row := range rows {
		for column, cell := range row {
			if column == len(widths) {
				widths = append(widths, 1)
			}
			widths[column] = max(widths[column], utf8.RuneCountInString(cell))
		}
	}
	out := bufio.NewWriterSize(w, 64<<10)
	for _, row := range rows {
		if row[len(row)-1] == "" {
			row = row[:len(row)-1]
		}
		for column, cell := range row {
			if cell == "" {
				cell = "-"
			}
			if _, _ = out.WriteString(cell); column < len(row)-1 {
				_, _ = out.WriteString(strings.Repeat(" ", widths[column]+2-utf8.RuneCountInString(cell)))
			}
		}
		_ = out.WriteByte('\n') // Flush has the error
	}
	return out.Flush()
}

// quote shows a word as it is if that is plain, and never lets it steer the terminal.
func quote(text api.Text) string {
	if quoted := strconv.Quote(string(text)); len(quoted) != len(text)+2 || strings.ContainsAny(string(text), " '") {
		return quoted
	}
	return string(text)
}

func quoteAll(texts []api.Text) []string {
	words := make([]string, len(texts))
	for i, text := range texts {
		if words[i] = quote(text); text == "" {
			words[i] = `""`
		}
	}
	return words
}

func unlessZero[T comparable](value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprint(value)
}

func localTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// labelled is a table of labels and values.
type labelled [][]string

// add leaves out an empty value.
func (l *labelled) add(label, value string) {
	if value != "" {
		*l = append(*l, []string{label + ":", value})
	}
}

func seconds(value float64) time.Duration { return time.Duration(value * float64(time.Second)) }

// roughly gives a span in the one unit that suits it.
func roughly(seconds float64) string {
	switch {
	case seconds < 100:
		return fmt.Sprintf("%.0f s", seconds)
	case seconds < 100*60:
		return fmt.Sprintf("%.0f min", seconds/60)
	case seconds < 200*3600:
		return fmt.Sprintf("%.1f h", seconds/3600)
	}
	return fmt.Sprintf("%.1f days", seconds/86400)
}
