package nodeagent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
	"nightgrid/internal/link"
	"nightgrid/internal/wire"
)

// streams joins an attempt's standard descriptors to the head. While the head
// is away the pipes fill and the job waits; no output is dropped.
type streams struct {
	*attempt
	stdin, stdout, stderr *os.File // the job's ends
	inodes                [3]uint64
	pumps                 sync.WaitGroup

	// moving is held from when bytes enter or leave a pipe until they are counted.
	moving [3]sync.Mutex
	ours   [3]*os.File
	fed    int64

	mu      sync.Mutex
	output  net.Conn
	offset  int64
	failure error
}

func (a *attempt) openStreams() (*streams, error) {
	s := &streams{attempt: a}
	if a.Save != nil {
		s.fed, s.offset = a.Save.Input, a.Save.Output
	}
	var errs [3]error
	s.stdin, s.ours[0], errs[0] = a.pipe(0)
	s.stdout, s.ours[1], errs[1] = a.pipe(1)
	s.stderr, s.ours[2], errs[2] = a.pipe(1)
	if err := errors.Join(errs[:]...); err != nil {
		wire.CloseAll(append(s.ours[:], s.stdin, s.stdout, s.stderr)...)
		return nil, err
	}
	for i, pipe := range []*os.File{s.stdin, s.stdout, s.stderr} {
		var st unix.Stat_t
		_ = unix.Fstat(int(pipe.Fd()), &st) // it has just been made
		s.inodes[i] = st.Ino
	}
	if a.Spec.Stdin {
		go s.feed(s.ours[0])
	} else {
		s.ours[0].Close()
	}
	s.pumps.Go(func() { s.pump(link.Stdout) })
	s.pumps.Go(func() { s.pump(link.Stderr) })
	return s, nil
}

// pipe gives the job one end, 0 to read or 1 to write. The pipe is the owner's,
// or opening /dev/stdout would fail.
func (a *attempt) pipe(jobsEnd int) (theirs, ours *os.File, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, fmt.Errorf("make a pipe: %w", err)
	}
	err = errors.Join(unix.Fchown(ends[0], int(a.Spec.Owner.UID), -1), unix.SetNonblock(ends[1-jobsEnd], true))
	return os.NewFile(uintptr(ends[jobsEnd]), "pipe"), os.NewFile(uintptr(ends[1-jobsEnd]), "pipe"), err
}

func (s *streams) descriptors(control *os.File) [4]*os.File {
	return [4]*os.File{control, s.stdin, s.stdout, s.stderr}
}

// handedOver keeps a reading end of the input, to see how much of that the job has left.
func (s *streams) handedOver() {
	if wire.CloseAll(s.stdout, s.stderr); s.Spec.Stdin {
		context.AfterFunc(s.ctx, func() { s.stdin.Close() })
	} else {
		s.stdin.Close()
	}
}

// move makes one read or write when the pipe is ready, and calls moved before settle can look.
func (s *streams) move(stream link.Descriptor, data []byte, moved func(n int)) (n int, err error) {
	raw, err := s.ours[stream].SyscallConn()
	if err != nil {
		return 0, err
	}
	await, call := raw.Read, unix.Read
	if stream == 0 {
		await, call = raw.Write, unix.Write
	}
	closed := await(func(fd uintptr) bool {
		s.moving[stream].Lock()
		if n, err = call(int(fd), data); n <= 0 {
			s.moving[stream].Unlock()
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if n > 0 {
		defer s.moving[stream].Unlock()
		moved(n)
	}
	return n, cmp.Or(closed, err)
}

// unread counts the bytes in a pipe, of which a closed one has none.
func unread(pipe *os.File) (count int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { count, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) })
	}
	return count
}

// settle gives how far a frozen job has read and written, once its output is on the head's disk.
func (s *streams) settle(ctx context.Context) (input, output int64, err error) {
	for _, stream := range []link.Descriptor{link.Stdout, link.Stderr} {
		for left := 1; left > 0 && pause(ctx, time.Millisecond); {
			s.moving[stream].Lock()
			left = unread(s.ours[stream])
			s.moving[stream].Unlock()
		}
	}
	s.moving[0].Lock()
	input = s.fed - int64(unread(s.stdin))
	s.moving[0].Unlock()
	err = cmp.Or(context.Cause(ctx), s.sync())
	return input, s.offset, err
}

// open returns a stream that stops blocking when the attempt is over.
func (s *streams) open(purpose link.Purpose, offset int64) (net.Conn, error) {
	stream, err := s.runner.uplink.open(s.ctx, link.Open{Purpose: purpose, Attempt: s.Attempt, Offset: offset})
	if err == nil {
		context.AfterFunc(s.ctx, func() {
			_ = stream.SetDeadline(time.Now())
			stream.Close()
		})
	}
	return stream, err
}

func (s *streams) feed(pipe *os.File) {
	// An end of input that the user did not send would look like a shorter file,
	// so on any failure the pipe stays open until the attempt is over.
	context.AfterFunc(s.ctx, func() { pipe.Close() })
	for ; ; pause(s.ctx, redialPause) {
		stream, err := s.open(link.Input, s.fed)
		if err != nil {
			return
		}
		for {
			chunk, data, err := wire.Receive[link.InputChunk](stream)
			if err != nil {
				break
			}
			for len(data) > 0 && err == nil {
				_, err = s.move(0, data, func(n int) { data, s.fed = data[n:], s.fed+int64(n) })
			}
			if err != nil || chunk.End {
				pipe.Close()
				return
			}
		}
		stream.Close()
	}
}

func (s *streams) pump(descriptor link.Descriptor) {
	defer s.ours[descriptor].Close()
	// Most jobs print little, and arrays start thousands of them.
	buffer := make([]byte, 1<<10)
	for {
		n, _ := s.move(descriptor, buffer, func(n int) {
			if err := s.send(link.Chunk{Descriptor: descriptor}, buffer[:n]); err != nil {
				s.stop(job.Outcome{State: job.Failed, ExitCode: 1, Reason: err.Error()})
			}
		})
		if n <= 0 {
			return
		}
		if n == len(buffer) && n < link.MaxChunk {
			buffer = make([]byte, link.MaxChunk)
		}
	}
}

// send returns once the head has the chunk. After one failure, all fail.
func (s *streams) send(chunk link.Chunk, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	chunk.Offset = s.offset
	for s.failure == nil {
		if s.output == nil {
			s.output, s.failure = s.open(link.Output, 0)
			continue
		}
		var stored link.Stored
		err := wire.Send(s.output, chunk, data)
		if err == nil {
			stored, _, err = wire.Receive[link.Stored](s.output)
		}
		switch {
		case err != nil:
			s.output.Close()
			s.output = nil
			pause(s.ctx, redialPause)
		case stored.Refusal != "":
			s.failure = errors.New(stored.Refusal)
		default:
			s.offset = stored.Next
			return nil
		}
	}
	return s.failure
}

// finish returns when all output is on the head's disk.
func (s *streams) finish() error {
	s.pumps.Wait()
	return s.sync()
}

func (s *streams) sync() error {
	if s.offset == 0 {
		return s.failure
	}
	return s.send(link.Chunk{Sync: true}, nil)
}
