package nodeagent

import (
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
	pumps                 sync.WaitGroup

	mu      sync.Mutex
	output  net.Conn
	offset  int64
	failure error
}

func (a *attempt) openStreams() (*streams, error) {
	s := &streams{attempt: a}
	var stdin, stdout, stderr *os.File
	var errs [3]error
	s.stdin, stdin, errs[0] = a.pipe(0)
	s.stdout, stdout, errs[1] = a.pipe(1)
	s.stderr, stderr, errs[2] = a.pipe(1)
	if err := errors.Join(errs[:]...); err != nil {
		wire.CloseAll(s.stdin, s.stdout, s.stderr, stdin, stdout, stderr)
		return nil, err
	}
	if a.Spec.Stdin {
		go s.feed(stdin)
	} else {
		stdin.Close()
	}
	s.pumps.Go(func() { s.pump(link.Stdout, stdout) })
	s.pumps.Go(func() { s.pump(link.Stderr, stderr) })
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

func (s *streams) handedOver() { wire.CloseAll(s.stdin, s.stdout, s.stderr) }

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
	for offset := int64(0); ; pause(s.ctx, redialPause) {
		stream, err := s.open(link.Input, offset)
		if err != nil {
			return
		}
		for {
			chunk, data, err := wire.Receive[link.InputChunk](stream)
			if err != nil {
				break
			}
			if _, err := pipe.Write(data); err != nil || chunk.End {
				pipe.Close()
				return
			}
			offset += int64(len(data))
		}
		stream.Close()
	}
}

func (s *streams) pump(descriptor link.Descriptor, pipe *os.File) {
	defer pipe.Close()
	// Most jobs print little, and arrays start thousands of them.
	buffer := make([]byte, 1<<10)
	for {
		n, err := pipe.Read(buffer)
		if err != nil {
			return
		}
		if err := s.send(link.Chunk{Descriptor: descriptor}, buffer[:n]); err != nil {
			s.stop(job.Outcome{State: job.Failed, ExitCode: 1, Reason: err.Error()})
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
	if s.offset == 0 {
		return s.failure
	}
	return s.send(link.Chunk{Sync: true}, nil)
}
