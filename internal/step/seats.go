package step

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"nightgrid/internal/job"
)

// Seats is how the steps of one job share its CPUs. It is a file with the next step's
// number, and a lock on one byte for each CPU in use. So a step that is killed
// gives its CPUs back, and a job that sleeps takes all of this along.
type Seats struct{ file *os.File }

// guard is the byte that is locked while a step chooses. Those of the CPUs follow it.
const guard = 0

// OpenSeats makes the file if there is none. Close frees what was taken.
func OpenSeats(name string) (*Seats, error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the list of the job's steps: %w", err)
	}
	return &Seats{file}, nil
}

// Close ends the step.
func (s *Seats) Close() { s.file.Close() }

func (s *Seats) lock(command int, how int16, at int64) (found int16, err error) {
	span := unix.Flock_t{Type: how, Start: at, Len: 1}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.FcntlFlock(s.file.Fd(), command, &span)
	}
	return span.Type, err
}

// Take plans a step and numbers it. With no places and no error, other steps are in the way.
// One that overlaps takes no CPUs.
func (s *Seats) Take(request Request, parts []job.Part, overlap bool) (id int, places []Place, err error) {
	if _, err := s.lock(unix.F_OFD_SETLKW, unix.F_WRLCK, guard); err != nil {
		return 0, nil, err
	}
	defer s.lock(unix.F_OFD_SETLK, unix.F_UNLCK, guard) //nolint:errcheck // closing unlocks too
	if places, err = request.Plan(parts, AllOf(parts)); err == nil && !overlap && !request.Overcommit {
		places, err = s.sit(request, parts)
	}
	if places == nil || err != nil {
		return 0, nil, err
	}
	var count [8]byte
	if _, err := s.file.ReadAt(count[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return 0, nil, err
	}
	next := binary.BigEndian.Uint64(count[:])
	_, err = s.file.WriteAt(binary.BigEndian.AppendUint64(nil, next+1), 0)
	return int(next), places, err
}

// AllOf is the free CPUs of a job with no steps.
func AllOf(parts []job.Part) (cpus []int) {
	for _, part := range parts {
		cpus = append(cpus, part.CPUs)
	}
	return cpus
}

func (s *Seats) sit(request Request, parts []job.Part) ([]Place, error) {
	empty, free, at := make([][]int64, len(parts)), make([]int, len(parts)), int64(guard)
	for i, part := range parts {
		for range part.CPUs {
			at++
			if found, err := s.lock(unix.F_OFD_GETLK, unix.F_WRLCK, at); err != nil {
				return nil, err
			} else if found == unix.F_UNLCK {
				empty[i], free[i] = append(empty[i], at), free[i]+1
			}
		}
	}
	places, _ := request.Plan(parts, free)
	for _, place := range places {
		i := slices.IndexFunc(parts, func(part job.Part) bool { return part.Node == place.Node })
		for _, at := range empty[i][:place.Tasks*request.Grain()] {
			if _, err := s.lock(unix.F_OFD_SETLK, unix.F_WRLCK, at); err != nil {
				return nil, err
			}
		}
	}
	return places, nil
}
