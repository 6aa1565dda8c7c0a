package nodeagent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"nightgrid/internal/link"
	"nightgrid/nodeagent/sandbox"
)

// shares mounts a file server's exports when a job first needs them.
type shares struct {
	mounted sync.Map // link.Share to func() (string, error)
}

func (s *shares) use(share link.Share) (sandbox.Share, error) {
	once, _ := s.mounted.LoadOrStore(share, sync.OnceValues(func() (string, error) { return mountShare(share) }))
	dir, err := once.(func() (string, error))() //nolint:forcetypeassert // the map holds nothing else
	if err != nil {
		s.mounted.Delete(share)
	}
	return sandbox.Share{Path: share.Path, Dir: dir}, err
}

func mountShare(share link.Share) (string, error) {
	server, _, _ := strings.Cut(share.Source, ":")
	address, err := net.ResolveIPAddr("ip4", server) // the kernel takes no names
	if err != nil {
		return "", fmt.Errorf("find the file server: %w; give its address in the head's config", err)
	}
	dir, err := os.MkdirTemp(sandbox.WorkDir, "share")
	if err != nil {
		return "", err
	}
	// Under 4.2, nfs-ganesha 4 fails every read of a recent kernel.
	if err = unix.Mount(share.Source, dir, "nfs4", unix.MS_NOSUID|unix.MS_NODEV, strings.TrimSuffix("vers=4.1,addr="+address.String()+","+share.Options, ",")); err == nil {
		return dir, nil
	}
	fix := "check that the server exports it to this node by NFS 4"
	if errors.Is(err, unix.ENODEV) {
		fix = "this node has no NFS driver; a booted one gets it at its next boot"
	}
	return "", errors.Join(fmt.Errorf("mount %s: %w; %s", share.Source, err, fix), os.Remove(dir))
}
