package mount

import (
	"errors"
	"fmt"
	"slices"

	"nightgrid/internal/files"
)

// Mark puts the attempt's changes on the head's disk, and has the head keep
// track of all that follow. The job must be frozen.
func (c *Client) Mark(mark files.Marking) error {
	if err := c.Sync(); err != nil {
		return err
	}
	switch reply := c.ask(files.Request{Op: files.Mark, Mark: &mark}); {
	case reply.Errno() == 0:
		return nil
	case reply.Text != "":
		return errors.New(reply.Text)
	default:
		return fmt.Errorf("the head cannot keep track of its files: %w", reply.Errno())
	}
}

// UntrueError says why the files cannot be made as they were at a save.
type UntrueError string

func (e UntrueError) Error() string { return string(e) }

// Resume takes back what was done after a save, and returns where that now is.
func (c *Client) Resume(mark files.Marking) (setAside string, err error) {
	switch reply := c.ask(files.Request{Op: files.Resume, Mark: &mark}); {
	case reply.Errno() == 0:
		return reply.Text, nil
	case reply.Text != "":
		return "", UntrueError(reply.Text)
	default:
		return "", fmt.Errorf("look at its files: %w", reply.Errno())
	}
}

// Reopening is on while CRIU opens a job's files again. It is root, so no link is
// followed. A mode that has since forbidden writing does not count, and closing a
// file that it has only mapped ends no lock.
func (c *Client) Reopening(on bool) { c.reopening.Store(on) }

// HeldLock is one of the calls that would take the attempt's locks again.
type HeldLock struct {
	files.Lock
	Inode  uint64
	Thread uint32 // that asked for it
}

// Locks lists them in their order. The node's kernel does not know of them.
func (c *Client) Locks() (locks []HeldLock) {
	c.locks.mu.Lock()
	defer c.locks.mu.Unlock()
	for request := range slices.Values(c.locks.requests) {
		locks = append(locks, HeldLock{*request.Lock, request.Inode.Number, request.Thread})
	}
	return locks
}
