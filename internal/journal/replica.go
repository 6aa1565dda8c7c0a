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
)

// entry is one commit.
type entry struct {
	Time    time.Time `cbor:"1,keyasint"`
	Changes []Change  `cbor:"2,keyasint"`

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

	mu      sync.RWMutex
	state   *State
	damaged error
}

func (r *replica) Apply(log *raft.Log) any {
	e := r.proposed.Load()
	var err error
	if e == nil || !bytes.Equal(e.encoded, log.Data) {
		e, err = decodeEntry(log.Data)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && r.damaged == nil {
		r.damaged = damaged("entry %d cannot be read: %v", log.Index, err)
	}
	if r.damaged == nil {
		for _, change := range e.Changes {
			r.state.apply(change, e.Time)
		}
	}
	return nil
}

func (r *replica) image() (image, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.state.image(), r.damaged
}

func (r *replica) Snapshot() (raft.FSMSnapshot, error) { return r.image() }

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
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = state
	return nil
}
