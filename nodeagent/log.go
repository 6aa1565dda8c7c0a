package nodeagent

import (
	"io"
	"log/slog"
	"strings"
	"sync"
)

const maxLogLines = 500

// logLines holds the newest lines of the log until they go to the head.
type logLines struct {
	mu    sync.Mutex
	lines []string
}

// logger writes to the console too. It leaves out the time of day, which a
// booted machine does not know at first, and errors that are nil.
func (l *logLines) logger(console io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(io.MultiWriter(l, console), &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey || attr.Value.Any() == nil {
				return slog.Attr{}
			}
			return attr
		},
	}))
}

func (l *logLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines[max(0, len(l.lines)+1-maxLogLines):], strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}

func (l *logLines) take() (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines, l.lines = l.lines, nil
	return lines
}
