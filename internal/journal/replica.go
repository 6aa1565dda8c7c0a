package journal

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"

	"nightgrid/internal/job"
	"nightgrid/internal/wire"
	"nightgrid/scheduler"
)

const format = 1

// entry is one commit.
type entry struct {
	Time    time.Time `cbor:"1,keyasint"`
	Changes []Change  `cbor:"2,keyasint"`
	// Term is when it was decided. If Raft stores it in another, some other leader may have come between.
	Term Term `cbor:"3,keyasint,omitempty"`
	// Needs is the least format that can apply it, and rises with a change that an earlier release would pass over.
	Needs int `cbor:"4,keyasint,omitempty"`

	encoded []byte
}

// encode compresses, since jobs that come together repeat one environment.
func (e *entry) encode() ([]byte, error) {
	plain, err := wire.Marshal(e)
	return bytes.Clone(s2.Encode(nil, plain)), err
}

func decodeEntry(encoded []byte) (*entry, error) {
	plain, err := s2.Decode(nil, encoded)
	if err != nil {
		return nil, err
	}
	return wire.Unmarshal[*entry](plain)
}

// replica is Raft's state machine: the state as of the last commit.
type replica struct {
	// proposed spares decoding an entry that this process has just encoded, and
	// lets both copies of the state share each job's spec.
	proposed atomic.Pointer[entry]

	history   *History
	committed mark
	opened    atomic.Bool
	// index is the last entry in the state. After replay, that is ahead of raftIndex.
	index     atomic.Uint64
	raftIndex uint64

	mu      sync.RWMutex
	state   *State
	damaged error
}

func (r *replica) Apply(log *raft.Log) any {
	r.raftIndex = log.Index
	if err := r.apply(log); err != nil {
		return err
	}
	return nil
}

func (r *replica) apply(log *raft.Log) (err error) {
	e := r.proposed.Load()
	own := e != nil && bytes.Equal(e.encoded, log.Data)
	if !own {
		e, err = decodeEntry(log.Data)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.damaged != nil || log.Index <= r.index.Load():
		return r.damaged
	case err != nil:
		r.damaged = damaged("entry %d cannot be read: %v", log.Index, err)
		return r.damaged
	case e.Needs > format:
		r.damaged = ErrLaterRelease
		return r.damaged
	}
	if r.index.Store(log.Index); e.Term != 0 && e.Term != log.Term {
		return ErrNotLeading
	}
	for _, change := range e.Changes {
		if !own {
			r.archive(change)
		}
		r.state.apply(change, e.Time)
	}
	if len(r.state.Members) > 0 {
		_ = r.committed.write(log.Index) // it may lag
	}
	return nil
}

// archive does for this member's history what the leader has done for its own.
func (r *replica) archive(change Change) {
	if r.history == nil || change.Queue == nil || len(change.Queue.Remove) == 0 {
		return
	}
	var jobs []*scheduler.Job
	for _, id := range change.Queue.Remove {
		jobs = append(jobs, r.state.Queue.Job(id))
	}
	if r.history.Merge(jobs) != nil {
		r.history.fallBehind()
	}
}

// replay applies entries without Raft, which would wait for a leader.
func (r *replica) replay(s *store, after, last uint64) (err error) {
	for index := after + 1; index <= last && err == nil; index++ {
		var log raft.Log
		if err = s.GetLog(index, &log); err == nil && log.Type == raft.LogCommand {
			if err = r.apply(&log); errors.Is(err, ErrNotLeading) {
				err = nil
			}
		}
	}
	return err
}

func (r *replica) image() (image, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.state.image(), r.damaged
}

func (r *replica) Snapshot() (raft.FSMSnapshot, error) {
	if r.raftIndex < r.index.Load() {
		return nil, raft.ErrNothingNewToSnapshot // it would hold more than Raft thinks
	}
	return r.image()
}

// A snapshot is zstd over a sequence of CBOR values: the last job id, then changes.

func (i image) Persist(sink raft.SnapshotSink) error {
	if err := i.write(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

func (image) Release() {}

func (i image) write(w io.Writer) error {
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	encoder := wire.NewEncoder(compressed)
	err = encoder.Encode(i.lastID)
	for at := 0; at < len(i.changes) && err == nil; at++ {
		err = encoder.Encode(i.changes[at])
	}
	return errors.Join(err, compressed.Close())
}

func readState(snapshot io.Reader) (*State, error) {
	plain, err := zstd.NewReader(snapshot, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	decoder := wire.NewDecoder(plain)
	var lastID job.ID
	if err := decoder.Decode(&lastID); err != nil {
		return nil, err
	}
	for state := newState(lastID); ; {
		var change Change
		if err := decoder.Decode(&change); errors.Is(err, io.EOF) {
			return state, nil
		} else if err != nil {
			return nil, err
		}
		state.apply(change, time.Time{})
	}
}

func (r *replica) Restore(snapshot io.ReadCloser) error {
	defer snapshot.Close()
	state, err := readState(snapshot)
	if err != nil {
		return err
	}
	if r.opened.Load() && r.history != nil {
		r.history.fallBehind() // the entries that it stands for may have removed jobs
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	state.SiteChanges += r.state.SiteChanges
	r.state, r.raftIndex = state, 0
	r.index.Store(0)
	return nil
}
