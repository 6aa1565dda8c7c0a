package head

import (
	"sync"
	"time"

	"nightgrid/internal/api"
	"nightgrid/internal/job"
	"nightgrid/internal/mac"
)

// What is kept of each machine's log.
const (
	maxLogLines = 400
	maxLogLine  = 1000
)

// The stages of a node's life that follow the boot server's.
const (
	stageEnrolled = "enrolled"
	stageReady    = "ready"
	stageAgent    = "agent" // a line of its own log
	stageWake     = "wake"
	stageGone     = "gone"
)

// logKey names a booting machine by its card, since it may have no name yet.
type logKey struct {
	mac  mac.Address
	name job.NodeName
}

func logKeyOf(name job.NodeName, address mac.Address) logKey {
	if address.IsUnicast() {
		return logKey{mac: address}
	}
	return logKey{name: name}
}

// nodeLogs holds the newest lines of each machine's log.
type nodeLogs struct {
	mu    sync.Mutex
	lines map[logKey][]api.LogLine
}

func (l *nodeLogs) add(key logKey, stage, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lines == nil {
		l.lines = map[logKey][]api.LogLine{}
	}
	lines := l.lines[key]
	if last := len(lines) - 1; last >= 0 && lines[last].Stage == stage && lines[last].Text == text && stage != stageAgent {
		return // firmware repeats itself
	}
	l.lines[key] = append(lines[max(0, len(lines)+1-maxLogLines):], api.LogLine{Time: time.Now(), Stage: stage, Text: printable(text, maxLogLine)})
}

func (l *nodeLogs) get(key logKey) []api.LogLine {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append([]api.LogLine{}, l.lines[key]...)
}

func (l *nodeLogs) forget(key logKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.lines, key)
}
