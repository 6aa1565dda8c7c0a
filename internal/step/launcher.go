package step

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"

	"nightgrid/internal/job"
	"nightgrid/internal/wire"
)

// Step is what a launcher runs.
type Step struct {
	ID   int
	Args []string
	// Without Env or Dir, the tasks have the job's. More comes on top of either.
	Env, More []string
	Dir       string
	Places    []Place

	// Input goes to the rank Reader, or to AllRanks.
	Input  io.Reader
	Reader int
	// Output gives a rank's standard output and error.
	Output            func(rank, place int) (stdout, stderr io.Writer, err error)
	Label, Unbuffered bool
	// Terminal gives rank 0 one of that size, at the start and after each SIGWINCH.
	Terminal func() Size

	PMI, KillOnFailure bool
	// Unnumbered gives a shell none of a task's variables, so that srun and mpirun work in it as in a script.
	Unnumbered bool
	// Signals are passed on. A second SIGINT or SIGTERM kills.
	Signals <-chan os.Signal
	// Connect reaches a host, until ctx ends.
	Connect func(ctx context.Context, node job.NodeName) io.ReadWriter
	// Ended is told of a node's tasks once all of them have.
	Ended func(job.NodeName, []Ending)
}

// Ending is how a task ended.
type Ending struct {
	Rank, Code int
	Signal     syscall.Signal
	Failure    string // why it did not start
}

// Status is as a shell gives it.
func (e Ending) Status() int {
	if e.Signal != 0 {
		return job.ExitSignalBase + int(e.Signal)
	}
	return e.Code
}

// event is a host's message, or the end of them.
type event struct {
	place int
	message
	data []byte
	err  error
}

// launcher is a step under way. One goroutine owns it.
type launcher struct {
	*Step
	hosts   []*sender
	placeOf []int // by rank
	outputs [][2]*output
	pmi     *pmiServer
	endings [][]Ending
	// waiting counts the hosts that are not prepared, and hungry are those that want input.
	waiting int
	hungry  []chan struct{}
	status  int
	killed  bool
	failure error
}

// Run starts all tasks or none, and gives the highest of their statuses.
func (s *Step) Run(ctx context.Context) (status int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l := &launcher{Step: s, waiting: len(s.Places), endings: make([][]Ending, len(s.Places))}
	if err := l.openOutputs(); err != nil {
		return 0, err
	}
	l.pmi = newPMIServer(s.Places, func(rank int, reply string) {
		l.hosts[l.placeOf[rank]].send(message{Kind: pmiBytes, Rank: rank}, []byte(reply))
	})
	events := make(chan event)
	for place := range s.Places {
		conn := s.Connect(ctx, s.Places[place].Node)
		l.hosts, l.hungry = append(l.hosts, &sender{to: conn}), append(l.hungry, make(chan struct{}, chunksUnderWay))
		go listen(ctx, place, conn, events)
		l.hosts[place].send(message{Kind: prepare, Launch: l.launchAt(place)}, nil)
	}
	// Until the start a signal gives the step up. From then on a full pipe must not keep it from the tasks.
	for signals, left := s.Signals, len(s.Places); left > 0; {
		select {
		case received := <-signals:
			if number, _ := received.(syscall.Signal); IsFatal(number) {
				return Ending{Signal: number}.Status(), nil
			}
		case e := <-events:
			switch {
			case e.err != nil && l.waiting > 0:
				return 0, fmt.Errorf("start the step on %s: %w", s.Places[e.place].Node, e.err)
			case e.err != nil:
				left--
				l.hostEnded(e)
			case e.Kind != prepared:
				l.hear(e)
			default:
				if l.waiting--; l.waiting == 0 {
					signals = nil
					l.tellAll(message{Kind: start}, nil)
					go l.forwardSignals(ctx)
					go l.forwardInput(ctx)
				}
			}
		}
	}
	return l.status, l.failure
}

// IsFatal is true of the signals with which a user gives a step up.
func IsFatal(signal syscall.Signal) bool {
	return signal == syscall.SIGINT || signal == syscall.SIGTERM || signal == syscall.SIGHUP
}

func (l *launcher) launchAt(place int) *launch {
	first := slices.Index(l.placeOf, place)
	order := &launch{
		Args: l.Args, Env: l.Env, More: l.More, Dir: l.Dir,
		First: first, Tasks: l.Places[place].Tasks, Size: len(l.placeOf), Reader: l.Reader, PMI: l.PMI, Numbered: !l.Unnumbered,
	}
	if order.Numbered {
		order.More = slices.Concat(l.More, Variables(l.ID, l.Places, place))
	}
	if l.Input == nil {
		order.Reader = noRank
	}
	if l.Terminal != nil {
		order.Terminal = new(l.Terminal())
	}
	return order
}

func listen(ctx context.Context, place int, conn io.Reader, events chan<- event) {
	messages := bufio.NewReader(conn)
	for e := (event{place: place}); e.err == nil; {
		e.message, e.data, e.err = wire.ReceiveAtMost[message](messages, 2*maxChunk)
		select {
		case events <- e:
		case <-ctx.Done():
			return
		}
	}
}

func (l *launcher) tellAll(m message, data []byte) {
	for _, host := range l.hosts {
		host.send(m, data)
	}
}

func (l *launcher) kill(why error) {
	if !l.killed {
		l.killed, l.failure = true, why
		l.tellAll(message{Kind: signalAll, Signal: syscall.SIGKILL}, nil)
	}
}

func (l *launcher) hear(e event) {
	if e.Kind == wantsInput {
		select {
		case l.hungry[e.place] <- struct{}{}:
		default:
		}
		return
	}
	if e.Rank < 0 || e.Rank >= len(l.placeOf) || l.placeOf[e.Rank] != e.place {
		return
	}
	switch e.Kind {
	case stdout, stderr:
		if err := l.outputs[e.Rank][e.Kind-stdout].write(e.data); err != nil {
			l.kill(err)
		}
	case pmiBytes:
		l.pmi.hear(e.Rank, e.data)
	case exited:
		end := Ending{Rank: e.Rank, Code: e.Code, Signal: e.Signal, Failure: string(e.data)}
		l.endings[e.place] = append(l.endings[e.place], end)
		// The others' being killed for it must not hide the status of the one that failed.
		if !l.killed || end.Signal != syscall.SIGKILL || l.status == 0 {
			l.status = max(l.status, end.Status())
		}
		if l.pmi.ended(e.Rank, end.Status()); end.Status() != 0 && l.KillOnFailure {
			l.kill(nil)
		}
	}
	if l.pmi.failure != nil && !l.killed {
		l.status = max(l.status, l.pmi.status)
		l.kill(l.pmi.failure)
	}
}

func (l *launcher) hostEnded(e event) {
	place, endings := l.Places[e.place], l.endings[e.place]
	close(l.hungry[e.place])
	for rank, at := range l.placeOf {
		for _, out := range l.outputs[rank] {
			if at != e.place {
				break
			} else if err := out.flush(); err != nil && l.failure == nil {
				l.kill(err)
				l.failure = err
			}
		}
	}
	slices.SortFunc(endings, func(a, b Ending) int { return a.Rank - b.Rank })
	if l.Ended(place.Node, endings); len(endings) < place.Tasks {
		if e.err == io.EOF { //nolint:errorlint // as a Read gives it
			e.err = errKilled
		}
		l.kill(fmt.Errorf("the step on %s: %w", place.Node, e.err))
	}
}

func (l *launcher) forwardSignals(ctx context.Context) {
	for told := false; ; {
		select {
		case <-ctx.Done():
			return
		case received := <-l.Signals:
			switch number, _ := received.(syscall.Signal); {
			case number == syscall.SIGWINCH && l.Terminal != nil:
				l.hosts[0].send(message{Kind: resize, Size: l.Terminal()}, nil)
			case number == syscall.SIGWINCH || number == syscall.SIGPIPE: // the failed write says more
			case told && IsFatal(number):
				l.tellAll(message{Kind: signalAll, Signal: syscall.SIGKILL}, nil)
			default:
				told = told || IsFatal(number)
				l.tellAll(message{Kind: signalAll, Signal: number}, nil)
			}
		}
	}
}

// forwardInput sends no more than each host has room for, so that a signal never waits behind input.
func (l *launcher) forwardInput(ctx context.Context) {
	for buffer, n, sent := make([]byte, maxChunk), 1, 0; l.Input != nil && n > 0; {
		n, _ = io.ReadAtLeast(l.Input, buffer, 1)
		l.tellAll(message{Kind: input}, buffer[:n])
		if sent++; sent < chunksUnderWay {
			continue
		}
		for _, hungry := range l.hungry {
			select {
			case <-hungry:
			case <-ctx.Done():
				return
			}
		}
	}
}

// Here is a Connect for the sandbox that this process is in. Such a step can sleep with its job.
func Here(ctx context.Context) io.ReadWriter {
	fromLauncher, toHost := io.Pipe()
	fromHost, toLauncher := io.Pipe()
	hangUp := func() { _, _ = fromLauncher.Close(), toLauncher.Close() }
	context.AfterFunc(ctx, hangUp)
	go func() {
		defer hangUp()
		Host(fromLauncher, toLauncher)
	}()
	return struct {
		io.Reader
		io.Writer
	}{fromHost, toHost}
}
