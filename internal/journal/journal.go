// Package journal is the head's durable state: one deterministic state machine
// behind Raft, and a history of finished jobs.
//
// The log holds decisions, never their causes. Decisions are made one after
// another against a working copy of the state, and all that arrive during one
// commit share the next. Readers see only what is committed, and a decision's
// effects follow its commit. Only the leader decides; other members keep copies.
package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"nightgrid/internal/job"
	"nightgrid/scheduler"
)

const (
	maxBatch      = 4096
	startPatience = 10 * time.Minute
)

// ErrClosed is the answer while the head shuts down.
var ErrClosed = errors.New("the head is shutting down")

// Tx is one batch of decisions.
type Tx struct {
	*State
	Now     time.Time
	changes []Change
	effects []func()
}

// Do makes a change, which later decisions see at once.
func (tx *Tx) Do(change Change) {
	tx.apply(change, tx.Now)
	tx.changes = append(tx.changes, change)
}

// DoQueue is Do for a change of the queue.
func (tx *Tx) DoQueue(change scheduler.Change) { tx.Do(Change{Queue: &change}) }

// After runs effect once the batch is on disk, or never. It must not block.
func (tx *Tx) After(effect func()) { tx.effects = append(tx.effects, effect) }

type request struct {
	decide func(*Tx) error
	done   chan<- error // may be nil
}

// Options say how to keep a journal. Only Settle is needed by a head that is alone.
type Options struct {
	Self    job.HeadID
	Network Network
	// Settle ends every batch, so that a submission can share a commit with its placement.
	Settle func(*Tx)
	// Begin is the first decision of each term in which this member leads; nil for one that never may. End follows the last.
	Begin func(*Tx)
	End   func()
	// History, if set, takes the jobs that other leaders remove.
	History *History
	Now     func() time.Time // default: time.Now
}

// Journal is the open state.
type Journal struct {
	options   Options
	raft      *raft.Raft
	store     *store
	snapshots raft.SnapshotStore
	replica   *replica
	working   *State // nil after a failed commit
	term      Term   // of working
	requests  chan request
	closing   chan struct{}
	running   sync.WaitGroup

	leads atomic.Uint64
	lone  atomic.Bool

	vouching sync.Mutex
	vouched  map[job.HeadID]time.Time
	began    time.Time
}

// Open reads the journal in dir. If there is none, the first head starts one and any other waits to be sent it.
// No decision is made before Start.
func Open(dir string, options Options) (*Journal, error) {
	if options.Now == nil {
		options.Now = time.Now
	}
	j := &Journal{options: options, requests: make(chan request, maxBatch), closing: make(chan struct{}), vouched: map[job.HeadID]time.Time{}}
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		j.store, err = openStore(dir, j.closing)
	}
	if err == nil {
		j.replica = &replica{state: newState(0), history: options.History, committed: j.store.committed}
		if err = j.startRaft(dir); err != nil {
			err = errors.Join(err, j.Close())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open the journal in %s: %w; %s", dir, err, advice(err))
	}
	return j, nil
}

func (j *Journal) startRaft(dir string) error {
	config := raft.DefaultConfig()
	config.LocalID, _ = serverOf(j.options.Self)
	// A member that is away would fill the log with errors, and a disk's are in the answers.
	config.LogOutput = io.Discard
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = electionTimeout, electionTimeout, electionTimeout
	config.SnapshotInterval, config.TrailingLogs, config.ShutdownOnRemove = 30*time.Second, 256, false
	snapshots, err := raft.NewFileSnapshotStore(dir, 1, io.Discard)
	if err != nil {
		return err
	}
	j.snapshots = snapshots
	from, err := j.store.checkEntries(snapshots)
	if err != nil {
		return err
	}
	transport := j.options.Network.transport(j.options.Self)
	if j.options.Self == job.FirstHead {
		if err := raft.BootstrapCluster(config, j.store, j.store, snapshots, transport, alone()); err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
			return err
		}
	}
	logs, err := raft.NewLogCache(16, j.store)
	if err != nil {
		return err
	}
	if j.raft, err = raft.NewRaft(config, j.replica, logs, j.store, snapshots, transport); err != nil {
		return err
	}
	j.replica.opened.Store(true)
	if j.lone.Store(j.isLoneVoter()); j.lone.Load() {
		return j.electSelf()
	}
	// A head that finds no majority must still know its machines.
	if err := j.replica.replay(j.store, from, min(j.raft.LastIndex(), j.store.committed.read())); err != nil {
		return err
	}
	if j.options.Self == job.FirstHead && j.raft.LastIndex() > 0 && len(j.Seats()) < 2 {
		return damaged("its list of heads has changed")
	}
	return nil
}

func (j *Journal) electSelf() error {
	for patience := time.After(startPatience); j.raft.State() != raft.Leader; {
		j.hurry()
		select {
		case <-j.raft.LeaderCh():
		case <-time.After(electionTimeout):
		case <-patience:
			return errors.New("it cannot be written")
		}
	}
	if err := j.raft.Barrier(0).Error(); err != nil {
		return err
	}
	return j.Damage()
}

// hurry spares a lone voter the wait for a leader: Raft looks at once when its timeout is shortened.
func (j *Journal) hurry() {
	config := j.raft.ReloadableConfig()
	for _, more := range []time.Duration{1, 0} {
		config.HeartbeatTimeout, config.ElectionTimeout = electionTimeout+more, electionTimeout+more
		_ = j.raft.ReloadConfig(config) // it is valid
	}
}

// Start lets decisions be made. A lone voter leads when it returns.
func (j *Journal) Start() error {
	if err := j.review(); err != nil && j.lone.Load() {
		return fmt.Errorf("write the journal: %w; %s", err, advice(err))
	}
	j.running.Go(j.run)
	return nil
}

// View lends read the committed state, which it must neither change nor keep.
func (j *Journal) View(read func(*State)) {
	j.replica.mu.RLock()
	defer j.replica.mu.RUnlock()
	read(j.replica.state)
}

// Update returns once decide's changes are on disk. A change cannot be taken
// back, so decide must find its errors before it makes one.
func (j *Journal) Update(decide func(*Tx) error) error {
	done := make(chan error, 1)
	j.enqueue(request{decide, done})
	select {
	case err := <-done:
		return err
	case <-j.closing:
		return ErrClosed
	}
}

// Post is Update for a caller that will ask again if nothing comes of it.
func (j *Journal) Post(decide func(*Tx)) {
	j.enqueue(request{decide: func(tx *Tx) error { decide(tx); return nil }})
}

func (j *Journal) enqueue(r request) {
	select {
	case j.requests <- r:
	case <-j.closing:
	}
}

func (j *Journal) run() {
	upkeep := time.NewTicker(time.Minute)
	defer upkeep.Stop()
	reviews := time.NewTicker(electionTimeout)
	defer reviews.Stop()
	for {
		select {
		case <-j.closing:
			return
		case <-upkeep.C:
			j.store.replenish()
		case <-j.raft.LeaderCh():
			_ = j.review() // the ticker tries again
		case <-reviews.C:
			_ = j.review()
		case first := <-j.requests:
			batch := []request{first}
			for range len(j.requests) {
				batch = append(batch, <-j.requests)
			}
			j.decide(batch)
		}
	}
}

func (j *Journal) newTx() *Tx { return &Tx{State: j.working, Now: j.options.Now().Round(0)} }

func (j *Journal) decide(batch []request) {
	answers := make([]error, len(batch))
	failure := j.review()
	if j.Leads() == 0 {
		failure = ErrNotLeading
	} else if j.working == nil {
		failure = j.catchUp()
	}
	if failure == nil {
		tx := j.newTx()
		for i, r := range batch {
			answers[i] = r.decide(tx)
		}
		j.options.Settle(tx)
		failure = j.commit(tx)
	}
	if failure != nil && j.lone.Load() {
		j.hurry()
		failure = fmt.Errorf("the head cannot write its journal: %w; free some space on its disk", failure)
	} else if failure != nil {
		failure = fmt.Errorf("%w: %w", ErrNotLeading, failure)
	}
	for i, r := range batch {
		if r.done != nil {
			r.done <- cmp.Or(failure, answers[i])
		}
	}
}

func (j *Journal) commit(tx *Tx) (err error) {
	if len(tx.changes) > 0 {
		e := &entry{Time: tx.Now, Changes: tx.changes, Term: j.term}
		if e.encoded, err = e.encode(); err == nil {
			j.replica.proposed.Store(e)
			applied := j.raft.Apply(e.encoded, 0)
			if err = applied.Error(); err == nil {
				err, _ = applied.Response().(error)
			}
		}
		if err != nil {
			j.working = nil
			return err
		}
	}
	for _, effect := range tx.effects {
		effect()
	}
	return nil
}

// Compact replaces the log by a snapshot, as happens by itself now and then.
func (j *Journal) Compact() error { return j.raft.Snapshot().Error() }

// Close stops the journal. Whatever was acknowledged is on disk already.
func (j *Journal) Close() (err error) {
	close(j.closing)
	j.running.Wait()
	if j.raft != nil {
		err = j.raft.Shutdown().Error()
	}
	return errors.Join(err, j.store.Close())
}
