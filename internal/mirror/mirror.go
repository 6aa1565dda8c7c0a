package mirror

import (
	"context"
	"errors"
	"hash/maphash"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"nightgrid/internal/job"
	"nightgrid/internal/members"
)

const (
	maxChores = 1 << 16
	// followPatience is how long a job's output waits for a member before that is left behind.
	followPatience = 10 * time.Second
)

// Mirror keeps the copies while this head leads.
type Mirror struct {
	Tree    Tree
	Network *members.Network
	// Merging is called before files may arrive here, and its result after.
	Merging func() (done func())

	mu     sync.Mutex
	copies map[job.HeadID]*memberCopy
	// files keeps the pieces of one file in order.
	files [64]sync.Mutex
	seed  maphash.Seed
}

// Keeper is a member that keeps some of the top directories.
type Keeper struct {
	ID    job.HeadID
	Names []string
	// Cache is true of one that is never waited for, and has nothing to give back.
	Cache   bool
	Present bool
}

type memberCopy struct {
	Keeper
	pair
	ctx    context.Context //nolint:containedctx // until the member goes, or a write to it fails
	fail   context.CancelCauseFunc
	merged chan struct{}
	chores chan func() error
	ended  chan struct{}
	failed time.Time
}

// Keep says who there is now. With none, all copying ends. A copy that has failed begins again with a merge.
func (m *Mirror) Keep(ctx context.Context, keepers []Keeper) {
	const retryAfter = 2 * time.Second
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.copies == nil {
		m.seed = maphash.MakeSeed()
	}
	old := m.copies
	m.copies = map[job.HeadID]*memberCopy{}
	for _, keeper := range keepers {
		c := old[keeper.ID]
		if delete(old, keeper.ID); c != nil && c.ctx.Err() != nil && c.failed.IsZero() {
			c.failed = time.Now()
		}
		if c == nil || keeper.Present && !c.failed.IsZero() && isClosed(c.ended) && (time.Since(c.failed) > retryAfter || errors.Is(context.Cause(c.ctx), errAway)) {
			c = &memberCopy{Keeper: keeper, pair: pair{m.Tree, m.Network, keeper.ID}, merged: make(chan struct{}), chores: make(chan func() error, maxChores), ended: make(chan struct{})}
			c.ctx, c.fail = context.WithCancelCause(ctx)
			go m.run(c)
		}
		if m.copies[keeper.ID] = c; !keeper.Present {
			c.fail(errAway)
		}
	}
	for _, c := range old {
		c.fail(errAway)
	}
}

var errAway = errors.New("it is away")

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func (m *Mirror) run(c *memberCopy) {
	defer close(c.ended)
	for err := m.merge(c); ; {
		if err != nil {
			c.fail(err)
		}
		select {
		case <-c.ctx.Done():
			for range len(c.chores) {
				_ = (<-c.chores)() // each fails, and leaves its tombstone
			}
			return
		case chore := <-c.chores:
			err = chore()
		}
	}
}

// merge gives each side what it lacks, since either may have led while the other was away.
func (m *Mirror) merge(c *memberCopy) error {
	if c.Cache {
		return c.finishMerge(m.pushAll(c))
	}
	defer m.Merging()()
	for _, name := range append([]string{tombstones}, c.Names...) {
		ours, theirs, err := c.compare(c.ctx, name)
		if err != nil {
			return err
		}
		here, there := byName(ours), byName(theirs)
		for _, file := range theirs {
			if file.outdates(here[file.Name]) && err == nil {
				err = m.fetchOlder(c, file)
			}
		}
		for _, file := range ours {
			if copied, found := there[file.Name]; (!found || copied != file && !copied.outdates(file)) && err == nil {
				err = m.send(c.ctx, c, file.Name, 0, false)
			}
		}
		if err == nil && name == tombstones {
			err = errors.Join(c.bury(), c.settle(c.ctx))
		}
		if err != nil {
			return err
		}
	}
	return c.finishMerge(errors.Join(c.sync(), c.settle(c.ctx)))
}

func (c *memberCopy) finishMerge(err error) error {
	if err == nil {
		close(c.merged)
	}
	return err
}

func (m *Mirror) lock(name string) (unlock func()) {
	lock := &m.files[maphash.String(m.seed, name)%uint64(len(m.files))]
	lock.Lock()
	return lock.Unlock
}

func (m *Mirror) fetchOlder(c *memberCopy, file File) error {
	defer m.lock(file.Name)()
	if info, err := m.Tree.Stat(file.Name); err == nil && !file.outdates(describe(file.Name, info)) {
		return nil // it has been written since the listing
	}
	return c.fetch(c.ctx, file.Name)
}

func (m *Mirror) send(ctx context.Context, c *memberCopy, name string, from int64, sync bool) error {
	if strings.HasPrefix(name, Appended+"/") {
		defer m.lock(name)()
	}
	return c.send(ctx, name, from, sync)
}

// Appended is the top directory whose files grow while they are copied.
const Appended = "spool"

func (m *Mirror) pushAll(c *memberCopy) (err error) {
	for _, name := range c.Names {
		err = errors.Join(err, m.push(c, name))
	}
	return err
}

// push makes a member's file or directory the same as ours.
func (m *Mirror) push(c *memberCopy, name string) error {
	ours, theirs, err := c.compare(c.ctx, name)
	there, sent := byName(theirs), 0
	for i, file := range ours {
		if err == nil && sent > 0 && strings.Count(file.Name, "/") < strings.Count(ours[i-1].Name, "/") {
			err = c.settle(c.ctx) // before the file that names them
		}
		if there[file.Name] != file && err == nil {
			err, sent = m.send(c.ctx, c, file.Name, 0, false), sent+1
		}
		delete(there, file.Name)
	}
	if err == nil && sent > 0 {
		err = c.settle(c.ctx)
	}
	if err == nil && len(there) > 0 {
		err = c.remove(c.ctx, slices.Collect(maps.Keys(there))...)
	}
	return err
}

func (m *Mirror) keepersOf(name string) (copies []*memberCopy) {
	top, _, _ := strings.Cut(name, "/")
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.copies {
		if slices.Contains(c.Names, top) {
			copies = append(copies, c)
		}
	}
	return copies
}

// Follow returns once each member that is there has a file from an offset on.
func (m *Mirror) Follow(name string, from int64, sync bool) {
	for _, c := range m.keepersOf(name) {
		if c.ctx.Err() == nil {
			ctx, cancel := context.WithTimeout(c.ctx, followPatience)
			if err := m.send(ctx, c, name, from, sync); err != nil {
				c.fail(err)
			}
			cancel()
		}
	}
}

// Push has each member's file or directory made the same as ours, deletions included. It does not block; wait does.
func (m *Mirror) Push(name string) (wait func()) {
	var waits []func()
	for _, c := range m.keepersOf(name) {
		done := make(chan struct{})
		if c.ctx.Err() != nil || !isClosed(c.merged) {
			m.noteDeletion(c, name)
		}
		select {
		case c.chores <- func() error {
			defer close(done)
			err := m.push(c, name)
			if err != nil {
				m.noteDeletion(c, name)
			}
			return err
		}:
		default:
			c.fail(errors.New("it has fallen too far behind"))
		}
		if !c.Cache {
			waits = append(waits, func() {
				select {
				case <-done:
				case <-c.ctx.Done():
				}
			})
		}
	}
	return func() {
		for _, wait := range waits {
			wait()
		}
	}
}

func (m *Mirror) noteDeletion(c *memberCopy, name string) {
	if _, err := m.Tree.Stat(name); !c.Cache && errors.Is(err, fs.ErrNotExist) {
		_ = m.Tree.leaveTombstone(name) // on a full disk, the copy comes back
	}
}

// Trouble is nil if a member's copy is whole.
func (m *Mirror) Trouble(member job.HeadID) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch c := m.copies[member]; {
	case c != nil && c.ctx.Err() != nil:
		return context.Cause(c.ctx)
	case c == nil || !isClosed(c.merged):
		return ErrCopying
	}
	return nil
}

// ErrCopying is the Trouble that passes by itself.
var ErrCopying = errors.New("files are being copied")
