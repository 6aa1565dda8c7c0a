package export

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"nightgrid/internal/wire"
)

// HelperName is the name under which the head's program runs as a helper.
const HelperName = "nightgrid-files"

// account is who a helper becomes.
type account struct {
	UID, GID uint32
	Groups   []uint32
	Image    bool
}

// RunHelper is the main function of a helper. Descriptor 3 brings its account,
// then streams. It returns when that has closed and the streams have ended, so
// a request that the head's death overtook is still finished and recorded.
func RunHelper() error {
	control, err := wire.Conn(os.NewFile(3, "control"))
	if err != nil {
		return err
	}
	who, given, err := wire.ReceiveFiles[account](control)
	if err != nil {
		return err
	}
	if err := become(who); err != nil {
		return fmt.Errorf("become user %d: %w", who.UID, err)
	}
	newServer := NewServer
	if who.Image {
		newServer = NewImageServer
	}
	server, err := newServer(given[0])
	if err != nil {
		return err
	}
	var streams sync.WaitGroup
	defer streams.Wait()
	for {
		view, given, err := wire.ReceiveFiles[View](control)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		streams.Go(func() {
			defer wire.CloseAll(given...)
			rooted := *server
			if view.Image {
				rooted.root = given[0]
			}
			rooted.Serve(given[len(given)-1], view)
		})
	}
}

func become(who account) error {
	syscall.Umask(0) // the node has applied the job's
	if os.Geteuid() == 0 {
		groups := make([]int, len(who.Groups))
		for i, group := range who.Groups {
			groups[i] = int(group)
		}
		if err := errors.Join(syscall.Setgroups(groups), syscall.Setgid(int(who.GID)), syscall.Setuid(int(who.UID))); err != nil {
			return err
		}
	}
	// The user must not reach the scratch directory through /proc or ptrace.
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}
